"""A real Slurm of one node, in namespaces of its own, with all its files in one folder."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

import psutil
from support import eventually, is_alive

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "unshare", "nsenter", "ip")
PRIVATE = ("unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child")
CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.2)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
OverTimeLimit=1
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
NodeName=localhost NodeAddr=127.0.0.2 CPUs=8 RealMemory=8000
PartitionName=main Nodes=localhost Default=YES
PartitionName=closed Nodes=localhost State=DOWN
"""
# Slurm looks up no address unless the machine has one besides 127.0.0.1. All ends with the first process.
BOOT = """
ip link set lo up
ip address add 127.0.0.2/8 dev lo
hostname localhost
munged --force --socket="$PWD/munge.socket" --key-file="$PWD/munge.key" --pid-file="$PWD/munge.pid" \
    --log-file="$PWD/munge.log" --seed-file="$PWD/munge.seed"
slurmctld
slurmd -N localhost
echo started
read _
"""


def can_run():
    if os.geteuid() or not all(map(shutil.which, PROGRAMS)):
        return False
    return subprocess.run([*PRIVATE, "true"], capture_output=True).returncode == 0


class Slurm:
    def __init__(self, config, first):
        self.config, self._first = config, first
        self.inside = ("nsenter", f"--target={first.pid}", "--net", "--uts", "env", f"SLURM_CONF={config}")

    def ask(self, *command):
        return subprocess.check_output([*self.inside, *command], text=True)

    def jobs(self, states="PENDING,RUNNING,COMPLETING"):
        return sorted(self.ask("squeue", "--noheader", "--format=%i", f"--states={states}").split(), key=int)

    def bring_limit_near(self, job):
        """The shortest limit is a minute, but a running job's end can be moved. A minute's grace follows."""
        self.ask("scontrol", "update", f"JobId={job}", "EndTime=now+2")

    def processes(self):
        """Those of jobs."""
        return [each for each in self._first.children(recursive=True) if _is_of_a_job(each)]


def _is_of_a_job(process):
    with suppress(psutil.NoSuchProcess):
        return process.name() not in ("munged", "slurmctld", "slurmd", "slurmscriptd") and is_alive(
            process.pid
        )
    return False


@contextmanager
def running_slurm(folder):
    (config := folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    for name in ("state", "spool"):
        (folder / name).mkdir()
    private = [*PRIVATE, "bash", "-ec", BOOT]
    variables = os.environ | {"SLURM_CONF": str(config)}
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(private, cwd=folder, env=variables, **pipes) as holder:
        assert holder.stdout.readline() == b"started\n"
        slurm = Slurm(config, psutil.Process(holder.pid).children()[0])
        eventually(
            lambda: slurm.ask("sinfo", "--noheader", "--partition=main", "--format=%T") == "idle\n", 20
        )
        yield slurm
