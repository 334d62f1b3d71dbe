"""Test hosts: each has its own disk, processes and name, on a private network that has no route out.

Ray's launcher stops every Ray process that it can see, so nothing that uses it may run outside these hosts.
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

PROJECT = Path(__file__).parents[2]
HOME = "/mnt/home"
SHARED = "/mnt/shared"
"""One folder for the hosts that are started with `shares=True`. The others have one of their own at this path."""

_NAMES = ("laptop", "head", "first", "second", "third")
ADDRESSES = {name: f"10.77.0.{number}" for number, name in enumerate(_NAMES, 1)}

_BOOT = """
set -e
name=$1 disk=$2 shared=$3; shift 3
hostname "$name"
ip link set lo up
for folder in "$@"; do mount --bind -o ro "$folder" "$folder"; done
mount --bind "$disk" /mnt
mount --bind "$shared" /mnt/shared
mount --bind /mnt/passwd /etc/passwd
mount --bind /mnt/hosts /etc/hosts
mount --bind /mnt/tmp /tmp
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /run
mkdir /run/sshd
echo up
read -r  # until the test closes the pipe or dies. The kernel then ends every process of the host.
"""

_PROFILE = f"""
export PATH={Path(sys.executable).parent}:/usr/bin:/usr/sbin:/bin:/sbin LANG=C.UTF-8
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
export PYTHONPATH={PROJECT}/tests OMP_NUM_THREADS=1
"""


def wait_for(condition, what, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.05)
    return found


class Command:
    """A command that runs on a host. Its output goes to a file, since the daemons that it starts would hold a pipe."""

    def __init__(self, arguments, log):
        self._log = log
        with log.open("wb") as stream:
            self.process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream, env={})

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def until(self, condition, what):
        """Wait for something that must happen while the command runs."""
        wait_for(lambda: condition() or self.process.poll() is not None, what)
        assert self.process.poll() is None, f"it ended before {what}:\n{self.output}"

    def finish(self, status=0):
        assert self.process.wait(600) == status, self.output
        return self.output


class Host:
    def __init__(self, name, disk, shared):
        self.address, self.disk, self.home = ADDRESSES[name], disk, disk / "home"
        for folder in ("home/.ssh", "tmp", "shared", "logs"):
            (disk / folder).mkdir(parents=True)
        users = [line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith("root:")]
        (disk / "passwd").write_text("\n".join([f"root:*:0:0::{HOME}:/bin/bash", *users, ""]))
        (disk / "hosts").write_text(
            "".join(f"{ip} {host}\n" for host, ip in {**ADDRESSES, "localhost": "127.0.0.1"}.items())
        )
        (self.home / ".bashrc").write_text(_PROFILE)
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray's head would ask which cloud it is in
        namespaces = ["--net", "--mount", "--pid", "--uts", "--mount-proc", "--fork", "--kill-child"]
        self._boot = subprocess.Popen(
            ["unshare", *namespaces, "bash", "-c", _BOOT, "boot", name, disk, shared, PROJECT, sys.prefix],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
        )
        assert self._boot.stdout.readline() == b"up\n"
        (self.init,) = psutil.Process(self._boot.pid).children()
        self._count = itertools.count()

    def export(self, **variables):
        with (self.home / ".bashrc").open("a") as profile:
            profile.writelines(f"export {name}={value}\n" for name, value in variables.items())

    def start(self, command):
        enter = [shutil.which("nsenter"), f"--target={self.init.pid}", "--net", "--mount", "--pid", "--uts"]
        shell = ["/bin/bash", "-c", f"export HOME={HOME} USER=root; cd; source .bashrc; {command}"]
        return Command([*enter, *shell], self.disk / "logs" / f"{next(self._count)}.log")

    def run(self, command, status=0):
        return self.start(command).finish(status)

    def ip(self, *commands):
        script = "".join(f"{command}\n" for command in commands)
        subprocess.run(
            ["nsenter", f"--target={self.init.pid}", "--net", "ip", "-batch", "-"], input=script, text=True, check=True
        )

    def accept_ssh(self, public_key):
        (self.home / ".ssh/authorized_keys").write_text(public_key)
        options = "-o StrictModes=no -o PasswordAuthentication=no -o KbdInteractiveAuthentication=no"
        self.run(f"ssh-keygen -q -t ed25519 -N '' -f host_key && $(which sshd) -f /dev/null -h ~/host_key {options}")

    def power_off(self):
        """Every process dies at once, with no goodbye."""
        self._boot.communicate()


class Site:
    """The laptop, which also holds the network's switch, and the hosts that are plugged into it."""

    def __init__(self, folder):
        if sys.platform != "linux" or os.geteuid():
            pytest.skip("test hosts need Linux and root")
        if missing := [tool for tool in ("unshare", "nsenter", "ip", "sshd", "ssh", "rsync") if not shutil.which(tool)]:
            pytest.skip(f"test hosts need {', '.join(missing)}")
        if any(Path(path).is_relative_to(own) for path in (PROJECT, sys.prefix) for own in ("/tmp", "/mnt")):
            pytest.skip("each test host has its own /tmp and /mnt, so the project must be elsewhere")
        self._folder = Path(folder)
        self.shared = self._folder / "shared"
        self.shared.mkdir()
        self._hosts = []

    def __enter__(self):
        self.laptop = self._boot("laptop", shares=True)
        self.laptop.ip(
            "link add name switch type bridge", f"address add {self.laptop.address}/24 dev switch", "link set switch up"
        )
        return self

    def __exit__(self, *error):
        for host in self._hosts:
            if host.init.is_running():
                host.power_off()

    def add(self, name, shares=False):
        host = self._boot(name, shares)
        self.laptop.ip(
            f"link add name to-{name} type veth peer name eth0 netns {host.init.pid}",
            f"link set to-{name} master switch up",
        )
        host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up")
        return host

    def _boot(self, name, shares):
        disk = self._folder / name
        self._hosts.append(Host(name, disk, self.shared if shares else disk / "shared"))
        return self._hosts[-1]


def drive(host, driver, location):
    """Run a function of `support.drivers` on the host, and return what it saw."""
    output = host.run(f"python -c 'from support import drivers; drivers.{driver}(\"{location}\")'")
    return json.loads(next(line for line in output.splitlines() if line.startswith('{"')))
