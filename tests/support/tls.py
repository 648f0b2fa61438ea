"""A private authority and nginx, each set up as the manual says."""

import re
import signal
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

from geoblob.host.children import spawn, stop
from tests.support.machine import ROOT, free_port, program


def make_pki(folder):
    [commands] = re.findall(r"```sh\n(openssl .*?)```", (ROOT / "docs/security.md").read_text(), re.DOTALL)
    program("openssl")
    commands = commands.replace("DNS:first.example", "IP:127.0.0.1")
    subprocess.run(["sh", "-ec", commands], cwd=folder, check=True, capture_output=True)
    return SimpleNamespace(
        ca=folder / "ca.pem", ca_key=folder / "ca.key", cert=folder / "site.pem", key=folder / "site.key"
    )


@contextmanager
def nginx_before(site, pki, folder, at_the_root=False):
    """Yields the site's address through it."""
    [server] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/security.md").read_text(), re.DOTALL)
    if not at_the_root:
        server = server.replace("location / ", "location /geoblob/ ").replace("8470;", "8470/;")
    here = {"443": f"127.0.0.1:{(port := free_port())}", "8470": site.port, "/etc/geoblob": pki.ca.parent}
    server = re.sub("|".join(here), lambda found: str(here[found[0]]), server)
    temporary = " ".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temporary} {server} }}"
    (folder / "nginx.conf").write_text(config)
    nginx = spawn(
        [program("nginx", "/usr/sbin/nginx"), "-p", folder, "-c", "nginx.conf", "-e", "errors"], signal.SIGTERM
    )
    try:
        yield f"https://127.0.0.1:{port}{'' if at_the_root else '/geoblob'}"
    finally:
        stop(nginx, signal.SIGTERM)
