"""Starts a model server on loopback, and drives it with the openai client. It knows no engine."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import openai

START_PATIENCE_S = 900
CHAT_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def sampler_env(sampler):
    """The variables for None (the stock sampler), "embedded", or a daemons.Daemon."""
    if sampler is None:
        return {}
    if sampler == "embedded":
        return {"LPSD_SAMPLER": "embedded"}
    return {"LPSD_SAMPLER": "daemon", "LPSD_SOCKET": sampler.socket}


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server(contextlib.AbstractContextManager):
    """Runs `command` with --host and --port. It starts in the background, until first used."""

    def __init__(self, command, env, model="model"):
        port = _free_port()
        self.model, self.url = model, f"http://127.0.0.1:{port}"
        self._client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0)
        self._ready = False
        self._log = tempfile.NamedTemporaryFile(prefix="lpsd-server-")  # noqa: SIM115
        inherited = {name: os.environ[name] for name in os.environ if not name.startswith("LPSD_")}
        self.process = subprocess.Popen(
            [*map(str, command), "--host", "127.0.0.1", "--port", str(port)],
            env=inherited | env,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    @property
    def client(self):
        deadline = time.monotonic() + START_PATIENCE_S
        while not self._ready:
            assert self.process.poll() is None, f"the server exited at start:\n{self.log()}"
            assert time.monotonic() < deadline, f"the server did not start:\n{self.log()}"
            try:
                self._client.get(f"{self.url}/health", cast_to=str)
                self._ready = True
            except openai.APIError:
                time.sleep(0.5)
        return self._client

    @contextlib.contextmanager
    def _showing_log(self):
        try:
            yield
        except (openai.InternalServerError, openai.APIConnectionError) as error:
            raise AssertionError(f"the server failed:\n{self.log()[-8000:]}") from error

    def post(self, path, **body):
        """Calls one of the engine's own endpoints."""
        with self._showing_log():
            return self.client.post(f"{self.url}{path}", cast_to=object, body=body)

    def complete(self, prompt, **parameters):
        """The first choice. `parameters` go into the request as they are, OpenAI's or not."""
        with self._showing_log():
            create = self.client.completions.create
            return create(model=self.model, prompt=prompt, extra_body=parameters).choices[0]

    def chat(self, content, stream=False, **parameters):
        """The answer's text."""
        messages = [{"role": "user", "content": content}]
        with self._showing_log():
            answer = self.client.chat.completions.create(
                model=self.model, messages=messages, stream=stream, extra_body=parameters
            )
            if stream:
                return "".join(c.delta.content or "" for chunk in answer for c in chunk.choices)
            return answer.choices[0].message.content

    def __exit__(self, *exception):
        # The group holds the server's own workers, and nothing else.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._log.close()
