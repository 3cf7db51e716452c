import os
import subprocess
import sys

# Compiles one small kernel on a file system that has no flock. With an argument, it is killed meanwhile.
COMPILE = """
import errno, fcntl, os, socket, sys
from numba.core.registry import CPUDispatcher
from gslfast.kernels import jit

def flock(*_):
    raise OSError(errno.ENOSYS, "no locks")

def add_one(x):
    return x + 1

fcntl.flock = flock
host = sys.argv[1]
socket.gethostname = lambda: host
if host == "killed":
    CPUDispatcher.compile = lambda *_: os._exit(9)
add_one.__module__ = jit.__name__
print(jit.kernel(add_one)(1))
"""


def test_a_compile_that_is_killed_without_locks_holds_up_no_other_node(tmp_path):
    def compile_on(host):
        environment = os.environ | {"GSLFAST_CACHE": str(tmp_path)}
        command = [sys.executable, "-c", COMPILE, host]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)

    assert compile_on("killed").returncode == 9
    assert compile_on("other").stdout == "2\n"
