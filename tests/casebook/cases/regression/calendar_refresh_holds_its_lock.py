# title = "A background refresh of the holiday calendar holds its lock at the moment the workers fork"
# expect = "fork-deadlock"
# mentions = ['(?i)lock', 'is_holiday|_guard|HolidayCalendar']
# flags = "--timeout 5"

# %% setup
import importlib
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)  # a small model on a shared machine

Path("retail_calendar.py").write_text('''
import threading
import time

class HolidayCalendar:
    def __init__(self):
        self._guard = threading.RLock()
        self._days = frozenset()
    def refresh_async(self):
        begun = threading.Event()
        def refresh():
            with self._guard:
                begun.set()
                time.sleep(1.2)  # stands in for a download
                self._days = frozenset(range(0, 800, 29))
        thread = threading.Thread(target=refresh, daemon=True)
        thread.start()
        begun.wait()
        return thread
    def is_holiday(self, day):
        with self._guard:
            return day in self._days
''')
retail_calendar = importlib.import_module("retail_calendar")

class DailySales(Dataset):
    def __init__(self, calendar):
        self.calendar, self.sales = calendar, torch.rand(730)
    def __len__(self):
        return len(self.sales) - 28
    def __getitem__(self, day):
        flag = torch.tensor([float(self.calendar.is_holiday(day + 28))])
        return torch.cat([self.sales[day:day + 28], flag]), self.sales[day + 28, None]

forecaster = nn.Sequential(nn.Linear(29, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.SGD(forecaster.parameters(), lr=0.02)

def fit(calendar):
    for history, tomorrow in DataLoader(DailySales(calendar), batch_size=26, shuffle=True, num_workers=2):
        optimizer.zero_grad()
        nn.functional.l1_loss(forecaster(history), tomorrow).backward()
        optimizer.step()

# %% broken
holidays = retail_calendar.HolidayCalendar()
holidays.refresh_async()
fit(holidays)

# %% healthy
holidays = retail_calendar.HolidayCalendar()
holidays.refresh_async().join()
fit(holidays)
