"""Runs nginx, in the foreground, with the scripted service that the A2A TCKs expect.

Usage: server.py DIRECTORY PORT
"""

import base64
import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def status(state, text=None):
    message = {"message": {"parts": [{"text": text}]}} if text else {}
    return {"statusUpdate": {"status": {"state": f"TASK_STATE_{state}"} | message}}


def artifact(**part):
    return {"artifactUpdate": {"artifact": {"parts": [part]}, "lastChunk": True}}


FILE = {"filename": "output.txt", "mediaType": "text/plain"}

# By the longest prefix of the message's id: stream items, and pauses in seconds.
SCRIPTS = {
    "tck-": [status("COMPLETED")],
    "tck-complete-task": [status("COMPLETED", "Hello from TCK")],
    "tck-input-required": [status("INPUT_REQUIRED", "Go on.")],
    "tck-reject-task": [status("REJECTED", "Rejected as asked.")],
    "tck-message-response": [{"message": {"parts": [{"text": "Direct message response"}]}}],
    "tck-artifact-text": [artifact(text="Generated text content")],
    "tck-artifact-file": [artifact(raw=base64.b64encode(b"file content").decode(), **FILE)],
    "tck-artifact-file-url": [artifact(url="https://example.com/output.txt", **FILE)],
    "tck-artifact-data": [artifact(data={"key": "value", "count": 42})],
    "tck-stream-": [status("WORKING"), artifact(text="Streamed content")],
    "test-resubscribe-message-id": [status("WORKING"), 5],
    # The 0.3 TCK cancels and continues the tasks that it has just sent.
    "": [status("INPUT_REQUIRED", "Go on.")],
}


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        task = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prefix = max(filter(task["message"]["messageId"].startswith, SCRIPTS), key=len)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for step in SCRIPTS[prefix]:
            if isinstance(step, dict):
                self.wfile.write(f"data: {json.dumps(step)}\n\n".encode())
            else:
                time.sleep(step)

    def log_message(self, *_):
        pass


def main():
    directory, port = Path(sys.argv[1]).resolve(), sys.argv[2]
    service = ThreadingHTTPServer(("127.0.0.1", 0), Service)
    service.socket.listen(1024)
    threading.Thread(target=service.serve_forever, daemon=True).start()

    config = Path(__file__).with_name("nginx.conf").read_text()
    for name, value in {
        "MODULE": os.environ["TEST_NGINX_LOAD_MODULES"],
        "PORT": port,
        "SERVICE_PORT": str(service.server_port),
    }.items():
        config = config.replace(f"@{name}@", value)
    if os.geteuid() == 0:
        # Workers that ran as nobody might not reach their temporary files.
        config = "user root;\n" + config
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "nginx.conf").write_text(config)

    nginx = subprocess.Popen(
        [os.environ["TEST_NGINX_BINARY"], "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
    )
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: nginx.terminate())
    print(f"The agent for the TCK is at http://127.0.0.1:{port}; Ctrl-C stops it.", flush=True)
    return nginx.wait()


if __name__ == "__main__":
    sys.exit(main())
