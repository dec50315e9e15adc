#!/usr/bin/python3
"""Answers each POST with the output of the shell script in its body."""

import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        script = self.rfile.read(int(self.headers["Content-Length"]))
        ran = subprocess.run(script, shell=True, check=False, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(ran.stdout)


HTTPServer(("", 80), Handler).serve_forever()
