"""`weft run` under signals and on a terminal. The ranks are shell scripts, which say a line when they are ready."""

import contextlib
import os
import pty
import select
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

WEFT = os.path.abspath("tools/weft")
IDLE = "while :; do sleep 0.05; done"
PATIENCE_S = 60


def default_signals():
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def start(tmp_path):
    """Returns the command's process, and the line of each of its two ranks."""
    jobs = []

    def start_job(script, *flags, before=()):
        job = subprocess.Popen(
            [*before, WEFT, "run", "-n", "2", *flags, "sh", "-c", script],
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
            preexec_fn=default_signals,  # noqa: PLW1509 - this suite has no threads
        )
        jobs.append(job)
        return job, [job.stdout.readline().strip() for _ in range(2)]

    yield start_job
    for job in jobs:
        job.kill()


def until(condition):
    end = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


def state(pid):
    """A process that is gone counts as a zombie."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    return "Z"


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once(start, number, send):
    """A second one would end the handler's `sleep`, or the rank."""
    job, _ = start(f"ulimit -c 0; trap 'trap - {number}; sleep 0.2 && echo saved; exit' {number}; echo; {IDLE}")
    send(job.pid, number)
    assert job.stdout.read() == "saved\n" * 2


@pytest.mark.parametrize(("handler", "status"), [("exit 0", 128 + signal.SIGTERM), ("exit 5", 5)])
def test_a_job_that_a_signal_has_ended_has_failed(start, handler, status):
    job, _ = start(f"trap '{handler}' TERM; echo; {IDLE}")
    job.terminate()
    assert job.wait() == status


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2])
def test_a_users_signal_spares_the_children_of_the_ranks(start, number):
    job, _ = start(f"trap 'kill $!; wait $!; echo $?; exit 0' {number}; sh -c 'echo; exec sleep 1000' & wait")
    job.send_signal(number)
    assert job.stdout.read() == f"{128 + signal.SIGTERM}\n" * 2
    assert job.wait() == 0


def test_an_error_line_is_one_write():
    reader, writer = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with reader, writer:
        subprocess.run([WEFT, "run", "true"], stderr=writer, check=False)
        assert reader.recv(4096).endswith(b"weft run -n RANKS COMMAND\n")


def test_nohup_protects_the_job(start):
    job, _ = start(f"trap 'exit 0' USR1; echo; {IDLE}", "--grace=0", before=["nohup"])
    os.killpg(job.pid, signal.SIGHUP)
    job.send_signal(signal.SIGUSR1)
    assert job.wait() == 0


def test_a_handler_gets_time_even_below_a_wrapper(start, tmp_path):
    (tmp_path / "program").write_text(f"trap 'trap - TERM; sleep 3.5 && echo saved; exit' TERM; echo; {IDLE}")
    job, _ = start("sh program; true")
    job.terminate()
    assert job.wait() == 128 + signal.SIGTERM
    assert job.stdout.read() == "saved\n" * 2


def test_a_rank_in_a_session_of_its_own_gets_the_signal(start):
    job, _ = start(f"exec setsid sh -c \"trap 'echo saved; exit' INT; echo; {IDLE}\"")
    job.send_signal(signal.SIGINT)
    assert job.stdout.read() == "saved\n" * 2


def test_a_script_suspends_and_continues_the_job():
    """The group has a parent in its session, or Linux would ignore SIGTSTP."""
    command = [WEFT, "run", "-n", "1", "sh", "-c", "echo $$; read line"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, preexec_fn=lambda: (default_signals(), os.setpgid(0, 0)), **pipes) as job:  # noqa: PLW1509
        rank = job.stdout.readline().strip()
        job.send_signal(signal.SIGTSTP)
        until(lambda: state(rank) == state(job.pid) == "T")
        for number in [signal.SIGCONT, signal.SIGTSTP] * 100 + [signal.SIGCONT]:
            job.send_signal(number)
        job.communicate("\n", PATIENCE_S)
        assert job.returncode == 0


STUBBORN = "setsid sh -c 'trap \"\" TERM; echo $$ $1; exec sleep 1000' sh $PPID & "


def test_no_descendant_outlives_the_ranks(start):
    job, lines = start(STUBBORN, "--grace=0")
    assert job.wait() == 0
    assert [state(line.split()[0]) for line in lines] == ["Z"] * 2


@pytest.mark.parametrize("victim", ["command", "group", "supervisor", "stopped command"])
def test_no_descendant_outlives_a_kill(start, victim):
    job, lines = start(STUBBORN + "wait")
    supervisor = int(lines[0].split()[1])
    if victim == "stopped command":
        os.killpg(supervisor, signal.SIGSTOP)
        until(lambda: state(supervisor) == "T")
    os.kill({"group": -job.pid, "supervisor": supervisor}.get(victim, job.pid), signal.SIGKILL)
    until(lambda: all(state(line.split()[0]) == "Z" for line in lines))
    assert job.wait() in (-signal.SIGKILL, 128 + signal.SIGKILL)


class Terminal:
    """An interactive shell, and what it has shown."""

    def __init__(self):
        self.shown = ""
        self.shell, self.fd = pty.fork()
        if not self.shell:
            default_signals()
            os.execvpe("bash", ["bash", "--norc", "--noediting", "-ib"], os.environ | {"PS1": "ready>", "HISTFILE": ""})
        self.expect("ready>")

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, words):
        """Returns what came before them."""
        while words not in self.shown:
            assert select.select([self.fd], [], [], PATIENCE_S)[0], self.shown
            self.shown += os.read(self.fd, 4096).decode()
        before, _, self.shown = self.shown.partition(words)
        return before


@pytest.fixture
def terminal():
    made = Terminal()
    yield made
    os.close(made.fd)
    os.waitpid(made.shell, 0)


@pytest.mark.parametrize("reads", ["", "read line; echo got:$line", "read line </dev/tty; echo got:$line"])
def test_ctrl_z_fg_and_ctrl_c(terminal, tmp_path, reads):
    script = tmp_path / "script"
    script.write_text(
        f"trap 'trap - INT; sleep 0.2 && echo saved; exit 5' INT; echo \"<$$>\"\n"
        f"if [ $WEFT_RANK = 0 ]; then :; {reads}\nfi; sleep 1000 & trap 'kill $!' EXIT; wait"
    )
    terminal.type(f"sh -c '{WEFT} run -n 2 sh {script}; exit $?'\n")
    ranks = [terminal.expect(">\r\n").rpartition("<")[2] for _ in range(2)]
    if reads:
        terminal.type("words\n")
        terminal.expect("got:words")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    until(lambda: all(state(rank) == "T" for rank in ranks))
    terminal.type("fg\n")
    until(lambda: all(state(rank) != "T" for rank in ranks))
    terminal.type("\x03")
    terminal.expect("saved"), terminal.expect("saved")


def test_a_job_in_the_background_stops_to_read_and_gives_the_terminal_back(terminal):
    terminal.type(f"sh -c '{WEFT} run -n 1 sed \"s/^/got:/;q\"; read line; echo after:$line' &\n")
    terminal.expect("Stopped")
    terminal.type("fg\nfirst\n")
    terminal.expect("got:first")
    terminal.type("second\n")
    terminal.expect("after:second")
