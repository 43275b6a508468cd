# title = "The keep-alive HTTP connection that fetched the tile catalogue is then used by three workers"
# expect = "shared-connection"
# mentions = ['\bsession\b|HTTPConnection']
# flags = "--timeout 5"

# %% setup
import http.client
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)  # a small model on a shared machine

Path("tile_server.py").write_text('''
import os
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Tiles(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    def do_GET(self):
        body = b"150" if self.path == "/count" else random.Random(self.path).randbytes(3 * 32 * 32)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Location", self.path)
        self.end_headers()
        self.wfile.write(body)
    def log_message(self, *args):
        pass

notebook = os.getppid()
server = ThreadingHTTPServer(("127.0.0.1", 0), Tiles)
print(server.server_port, flush=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
while os.getppid() == notebook:
    time.sleep(0.2)
''')
server = subprocess.Popen([sys.executable, "tile_server.py"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
PORT = int(server.stdout.readline())

class Basemap(Dataset):
    def __init__(self):
        self.connect()
        self.count = int(self.get("/count"))
    def connect(self):
        self.session = http.client.HTTPConnection("127.0.0.1", PORT, timeout=2)
    def get(self, path):
        self.session.request("GET", path)
        reply = self.session.getresponse()
        if reply.getheader("Content-Location") != path:
            raise OSError(f"unexpected reply for {path}")
        return reply.read()
    def __len__(self):
        return self.count
    def __getitem__(self, i):
        pixels = np.frombuffer(self.get(f"/12/{i // 15}/{i % 15}"), np.uint8)
        return pixels.reshape(3, 32, 32).astype(np.float32) / 255

coder = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 3, 1))
optimizer = torch.optim.Adam(coder.parameters())

def pretrain(tiles):
    for image in DataLoader(tiles, batch_size=10, shuffle=True, num_workers=3):
        optimizer.zero_grad()
        (coder(image) - image).abs().mean().backward()
        optimizer.step()

# %% broken
pretrain(Basemap())

# %% healthy
class PerProcessBasemap(Basemap):
    def connect(self):
        super().connect()
        self.pid = os.getpid()
    def get(self, path):
        if self.pid != os.getpid():
            self.session.close()
            self.connect()
        return super().get(path)

pretrain(PerProcessBasemap())
