# title = "A logger, fetched by name, buffers its records in memory before a rotating file"
# launch = "kernel"
# refused = ["fork", "fresh"]

# %% setup
import glob
import logging
import logging.handlers
from torch.utils.data import DataLoader

def configure():
    target = logging.handlers.RotatingFileHandler("train.log", maxBytes=50, backupCount=9, delay=True)
    logger = logging.getLogger("experiment")
    logger.addHandler(logging.handlers.MemoryHandler(5, target=target))
    logger.setLevel(logging.INFO)
    logger.propagate = False

configure()
logging.getLogger("experiment").info("starting")

# %% watched
for n, x in enumerate(DataLoader(range(44), batch_size=4)):
    logging.getLogger("experiment.train").info("step %d sum %d", n, x.sum())

# %% check
logging.getLogger("experiment").info("finished")
logging.getLogger("experiment").handlers[0].flush()
print({path: open(path).read().splitlines() for path in sorted(glob.glob("train.log*"))})
