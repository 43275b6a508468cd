# title = "A slotted dataclass of containers is kept, and the notebook's aliases into it stay tied"

# %% setup
import enum
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from torch.utils.data import DataLoader

class Phase(enum.Enum):
    WARMUP = 1
    TRAIN = 2

@dataclass(slots=True)
class State:
    phase: Phase = Phase.WARMUP
    history: dict = field(default_factory=lambda: defaultdict(list))
    recent: deque = field(default_factory=lambda: deque(maxlen=2))
    labels: Counter = field(default_factory=Counter)
    todo: set = field(default_factory=lambda: set(range(15)))

state = State()
runs, losses, recent, todo = [state], state.history["loss"], state.recent, state.todo
count = state.labels.update

# %% watched --keep state
for x in DataLoader(range(12), batch_size=4):
    state.history["loss"].append(x.sum().item())
    state.history["size"].append(len(x))
    state.recent.append(x[0].item())
    state.labels.update((x % 3).tolist())
    state.todo -= set(x.tolist())
state.phase = Phase.TRAIN

# %% check
losses.append(0)
recent.append(99)
count([0])
print(runs[0] is state, isinstance(state, State), state.phase is Phase.TRAIN, sorted(todo))
print(dict(state.history), state.recent, sorted(state.labels.items()))
