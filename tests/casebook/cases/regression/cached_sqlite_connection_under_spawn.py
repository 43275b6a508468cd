# title = "len() fills a cached_property with a sqlite3 connection, which spawn cannot send"
# expect = "unpicklable-dataset"
# mentions = ['(?i)sqlite3|Connection', '\bcatalog\b|\bdb\b']

# %% setup
import importlib
import sqlite3
from contextlib import closing
from pathlib import Path

from torch.utils.data import DataLoader, Subset

with closing(sqlite3.connect("stars.db")) as db, db:
    db.execute("create table stars (id integer primary key, magnitude real)")
    db.executemany("insert into stars values (?, ?)", [(n, n / 7) for n in range(70)])

Path("sky.py").write_text('''
import sqlite3
from functools import cached_property

class Catalog:
    def __init__(self, path):
        self.path = path
    @cached_property
    def db(self):
        return sqlite3.connect(self.path)

class TravellingCatalog(Catalog):
    def __getstate__(self):
        return {"path": self.path}

class Stars:
    def __init__(self, catalog):
        self.catalog = catalog
    def __len__(self):
        return self.catalog.db.execute("select count(*) from stars").fetchone()[0]
    def __getitem__(self, i):
        return self.catalog.db.execute("select magnitude from stars where id = ?", (i,)).fetchone()[0]
''')
importlib.invalidate_caches()
sky = importlib.import_module("sky")

# %% broken
stars = sky.Stars(sky.Catalog("stars.db"))
train = Subset(stars, range(len(stars) - 14))
for magnitudes in DataLoader(train, batch_size=8, num_workers=1, multiprocessing_context="spawn"):
    pass

# %% healthy
stars = sky.Stars(sky.TravellingCatalog("stars.db"))
train = Subset(stars, range(len(stars) - 14))
for magnitudes in DataLoader(train, batch_size=8, num_workers=1, multiprocessing_context="spawn"):
    pass
