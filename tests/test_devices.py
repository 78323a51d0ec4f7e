import os
import subprocess
import sys

from sumtool.utils import devices


def test_busy_process_competes_unless_it_started_with_this_one(monkeypatch):
    script = "print(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as busy:
        try:
            busy.stdout.readline()
            assert not {busy.pid, os.getpid()} & set(devices.list_competing_processes())
            monkeypatch.setattr(devices, "_MIN_COMPETING_PROCESS_SECONDS", -86_400)
            assert busy.pid in devices.list_competing_processes()
        finally:
            busy.kill()
