"""What the tests of the server and of the loop share."""

import re
import subprocess
import sys
from contextlib import contextmanager

import httpx

from offpolicy.online.requests import Job
from offpolicy.serving.bodies import Reward


def answers(service, bodies):
    """Carry out some bodies of requests as one batch, and return the reply or the refusal of each."""
    jobs = [
        Job(rewards=(body.request(),)) if isinstance(body, Reward) else body.job(service.decider)
        for body in bodies
    ]
    return [answer[0] if isinstance(answer, list) else answer for answer in service.answers(jobs)]


@contextmanager
def running(arguments, **options):
    """Run `offpolicy serve` on a free port, and yield its process and a client."""
    command = [sys.executable, "-m", "offpolicy", "serve", *arguments.split(), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            line = process.stderr.readline()
            address = re.search(r"http://\S+", line)
            assert address, line + process.stderr.read()
            with httpx.Client(base_url=address[0], trust_env=False, timeout=60) as client:
                yield process, client
        finally:
            process.kill()
