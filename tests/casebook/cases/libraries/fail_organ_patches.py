# title = "CropForegroundd cuts two scans thinner than the patch, and RandSpatialCropd passes the thin patches on to collation"
# expect = "collate-mismatch"
# mentions = ['CropForeground', '(?i)pad|resize']
# never = ['UntypedStorage']
# needs = ["monai"]

# %% setup
import os
import numpy as np
from monai import transforms as M
from monai.data import DataLoader, Dataset

rng = np.random.default_rng(1)
os.makedirs("scans")
files = []
for n in range(16):
    depth = 17 if n in (6, 13) else 32
    image = np.zeros((40, 40, 40), np.float32)
    image[4:36, 4:36, 4:4 + depth] = rng.uniform(50, 400, (32, 32, depth))
    np.save(f"scans/ct{n}.npy", image)
    np.save(f"scans/seg{n}.npy", (image > 300).astype(np.uint8))
    files.append({"image": f"scans/ct{n}.npy", "label": f"scans/seg{n}.npy"})
both = ["image", "label"]

# %% broken
steps = M.Compose([
    M.LoadImaged(both),
    M.EnsureChannelFirstd(both, channel_dim="no_channel"),
    M.ScaleIntensityRanged("image", 0, 400, 0.0, 1.0, clip=True),
    M.CropForegroundd(both, source_key="image", allow_smaller=True),
    M.RandSpatialCropd(both, roi_size=(24, 24, 24), random_size=False),
    M.RandFlipd(both, prob=0.5, spatial_axis=0),
])
for batch in DataLoader(Dataset(files, steps), batch_size=4, num_workers=2):
    pass

# %% healthy
steps = M.Compose([
    M.LoadImaged(both),
    M.EnsureChannelFirstd(both, channel_dim="no_channel"),
    M.ScaleIntensityRanged("image", 0, 400, 0.0, 1.0, clip=True),
    M.CropForegroundd(both, source_key="image", allow_smaller=True),
    M.SpatialPadd(both, (24, 24, 24)),
    M.RandSpatialCropd(both, roi_size=(24, 24, 24), random_size=False),
    M.RandFlipd(both, prob=0.5, spatial_axis=0),
])
for batch in DataLoader(Dataset(files, steps), batch_size=4, num_workers=2):
    pass
