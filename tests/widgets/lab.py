"""The explorer as a user meets it: `workbench lab`, opened in Chromium."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import time

from playwright.sync_api import sync_playwright

PATIENCE_MS = 180_000
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# Only WebGL needs the emulated GPU. Painting the whole page through it takes most of the browser's time.
_DRAWING = ["--enable-unsafe-swiftshader", "--disable-gpu-compositing", "--disable-gpu-rasterization"]


@contextlib.contextmanager
def served(home):
    """Yields the address of a server with its notebooks in `home`/notebooks, and none of the user's settings."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (home / "config").mkdir(parents=True, exist_ok=True)
    (home / "config" / "jupyter_lab_config.json").write_text('{"LabApp": {"expose_app_in_browser": true}}')
    token = secrets.token_hex()
    folders = {"JUPYTER_CONFIG_DIR": "config", "JUPYTER_DATA_DIR": "data", "IPYTHONDIR": "ipython"}
    environment = os.environ | {name: str(home / folder) for name, folder in folders.items()} | {"JUPYTER_TOKEN": token}
    command = [sys.executable, "-c", "from workbench.cli import main; main()", "lab", str(home / "notebooks")]
    log = home / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, "--no-browser", f"--port={port}"], cwd=home, env=environment, stdout=output, stderr=output
        )
    try:
        deadline_s = time.monotonic() + PATIENCE_MS / 1000
        while "is running at" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline_s, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/?token={token}"
    finally:
        server.terminate()
        server.wait(60)


@contextlib.contextmanager
def opened(home, chromium):
    """Yields a `Lab` once the explorer shows its first numbers. Nothing is clicked to get there."""
    with served(home) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*_QUIET, *_DRAWING])
        context = browser.new_context(
            viewport={"width": 1280, "height": 720}, permissions=["clipboard-read", "clipboard-write"]
        )
        context.set_default_timeout(PATIENCE_MS)
        lab = Lab(context.new_page(), home / "notebooks")
        lab.page.goto(address)
        lab.find(".wb-badge").wait_for()
        yield lab
        browser.close()


class Lab:
    def __init__(self, page, folder):
        self.page, self.folder = page, folder
        self.requests = []
        page.on("request", lambda request: self.requests.append(request.url))

    def find(self, selector):
        return self.page.locator(f".wb {selector}").filter(visible=True)

    def card(self, column):
        return self.find(f"[data-column={column}] .wb-card-value")

    def press(self, words):
        self.find(f'button:text-is("{words}")').click()

    def type(self, css_class, text):
        field = self.find(f".{css_class} input[type]")
        field.fill(str(text))
        field.press("Enter")

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def choose(self, css_class, label):
        self.find(f".{css_class} select").select_option(label=label)

    def handle(self, knob):
        return self.find(f".wb-knob-{knob} .noUi-handle")

    def download(self, name):
        with self.page.expect_download() as pending:
            self.press(name)
        pending.value.save_as(self.folder / name)
        return self.folder / name

    def command(self, name, **arguments):
        self.page.evaluate("([name, args]) => void jupyterapp.commands.execute(name, args)", [name, arguments])

    def execute(self, code):
        """Run code in the notebook's kernel, outside any cell."""
        script = "code => jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({ code }).done"
        reply = self.page.evaluate(script, code)["content"]
        assert reply["status"] == "ok", reply

    def theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.locator(f'body[data-jp-theme-name="JupyterLab {name}"]').wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def settle(self, quiet_ms=400):
        """Wait until the explorer has stopped changing."""
        self.page.evaluate(
            """quiet => new Promise(done => {
                const finish = () => done(observer.disconnect());
                let timer = setTimeout(finish, quiet);
                const observer = new MutationObserver(() => (clearTimeout(timer), timer = setTimeout(finish, quiet)));
                observer.observe(document.querySelector(".wb"), { subtree: true, childList: true, attributes: true });
            })""",
            quiet_ms,
        )
