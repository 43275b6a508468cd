# title = "Workers split a table by day with BETWEEN, which includes both ends, so the boundary days come twice"
# expect = "duplicate-samples"
# mentions = ['\bRides\b']

# %% setup
import sqlite3
from contextlib import closing

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

with closing(sqlite3.connect("rides.db")) as db, db:
    db.execute("create table rides (id integer, day integer, fare real)")
    db.executemany("insert into rides values (?, ?, ?)", [(n, n // 45, 3 + n * 0.37 % 20) for n in range(270)])

class Rides(IterableDataset):
    def __init__(self, condition):
        self.query = f"select id, fare from rides where {condition}"
    def __iter__(self):
        worker = get_worker_info()
        days = 6 // worker.num_workers
        with closing(sqlite3.connect("rides.db")) as db:
            for ride, fare in db.execute(self.query, (worker.id * days, (worker.id + 1) * days)):
                yield {"ride": ride, "fare": fare}

def count(stream):
    rides = torch.cat([batch["ride"] for batch in DataLoader(stream, batch_size=15, num_workers=3)])
    print(len(rides), "rides,", len(rides.unique()), "different")

# %% broken
count(Rides("day between ? and ?"))

# %% healthy
count(Rides("day between ? and ? - 1"))
