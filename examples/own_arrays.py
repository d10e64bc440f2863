"""Active learning on your own experiment: a few measured rows, candidates, and a way to measure."""

import numpy as np
from lightning import Trainer, seed_everything

from nf_uncertainty import NflowsBase
from nf_uncertainty.callbacks import ActiveLearning
from nf_uncertainty.datamodules import ArrayDataModule

seed_everything(0)
rng = np.random.default_rng(0)


def measure(kelvin: np.ndarray) -> np.ndarray:
    """Stands in for a costly experiment: a yield that peaks at 420 K."""
    return 80 * np.exp(-(((kelvin - 420) / 40) ** 2)) + rng.normal(0, 2, kelvin.shape)


start = rng.uniform(300, 360, 20)
data = ArrayDataModule(start, measure(start), pool=np.linspace(300, 500, 400), oracle=measure)
model = NflowsBase()
Trainer(callbacks=[ActiveLearning(rounds=10, acquire=5, diverse=True)]).fit(model, data)

asked = np.array([330.0, 420.0, 600.0])
prediction = model.predict(asked)
for kelvin, *row in zip(asked, *(part[:, 0] for part in prediction[:4]), strict=True):
    print("{:.0f} K: {:.1f} ± {:.1f} (noise {:.1f}, ignorance {:.1f})".format(kelvin, *row))
