# title = "A keep-alive HTTP connection, hidden in a closure, asked for the tile count before the workers forked"
# expect = "shared-connection"
# mentions = ['(?i)socket|connection']
# flags = "--timeout 5"

# %% setup
import json
import os
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from torch.utils.data import DataLoader, Dataset

class TileHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    def do_GET(self):
        time.sleep(0.001)
        body = json.dumps({"path": self.path, "count": 160, "heights": [len(self.path)] * 9}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
    def log_message(self, *args):
        pass

class TileServer(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        pass

server = TileServer(("127.0.0.1", 0), TileHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()

def ask(link, path):
    link.request("GET", path)
    reply = json.loads(link.getresponse().read())
    if reply["path"] != path:
        raise ValueError(f"asked for {path}, got {reply['path']}")
    return reply

class Terrain(Dataset):
    def __init__(self, get):
        self.get = get
        self.count = get("/meta")["count"]
    def __len__(self):
        return self.count
    def __getitem__(self, i):
        return torch.tensor(self.get(f"/tile/{i}")["heights"]), i

# %% broken
def make_client(address):
    link = HTTPConnection(*address)
    return lambda path: ask(link, path)

for heights, tile in DataLoader(Terrain(make_client(server.server_address)), batch_size=16, num_workers=2):
    pass

# %% healthy
def make_client(address):
    links = {}
    def get(path):
        if os.getpid() not in links:
            links[os.getpid()] = HTTPConnection(*address)
        return ask(links[os.getpid()], path)
    return get

for heights, tile in DataLoader(Terrain(make_client(server.server_address)), batch_size=16, num_workers=2):
    pass
