"""The runtime that operators and users' programs see in a worker: the attempt, its inputs and memory."""
