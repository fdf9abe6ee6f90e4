"""A real Slurm of one node, in namespaces of its own, with all its files in one folder."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import psutil
from support import eventually

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "unshare", "nsenter", "ip")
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
    return os.geteuid() == 0 and all(map(shutil.which, PROGRAMS))


class Slurm:
    def __init__(self, config, first):
        self.config, self._first = config, first
        self.inside = ("nsenter", f"--target={first.pid}", "--net", "--uts", "env", f"SLURM_CONF={config}")

    def ask(self, *command):
        return subprocess.check_output([*self.inside, *command], text=True)

    def jobs(self, states="PENDING,RUNNING,COMPLETING"):
        return sorted(self.ask("squeue", "--noheader", "--format=%i", f"--states={states}").split(), key=int)

    def processes(self):
        """Those of jobs."""
        found = self._first.children(recursive=True)
        return [
            each for each in found if each.name() not in ("munged", "slurmctld", "slurmd", "slurmscriptd")
        ]


@contextmanager
def running_slurm(folder):
    (config := folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    for name in ("state", "spool"):
        (folder / name).mkdir()
    private = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child", "bash", "-ec", BOOT]
    variables = os.environ | {"SLURM_CONF": str(config)}
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(private, cwd=folder, env=variables, **pipes) as holder:
        assert holder.stdout.readline() == b"started\n"
        slurm = Slurm(config, psutil.Process(holder.pid).children()[0])
        eventually(
            lambda: slurm.ask("sinfo", "--noheader", "--partition=main", "--format=%T") == "idle\n", 20
        )
        yield slurm
