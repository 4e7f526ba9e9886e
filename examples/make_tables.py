"""Write the manual's synthetic CSV files: pumps at an old plant, and at a new one."""

from pathlib import Path

import numpy as np
import pandas as pd

STATES = np.array(["healthy", "worn", "faulty"])
# For each state, the mean temperature, vibration, pressure and current.
MEANS = np.array([[60, 2.0, 5.0, 11.0], [66, 3.2, 4.9, 12.6], [73, 3.6, 4.1, 12.0]])
STANDARD_DEVIATIONS = np.array([2.6, 0.4, 0.25, 0.6])
SENSOR_OFFSET = np.array([6.0, 0.7, 0.0, 0.0])


def make_plant(row_count, first_id, offset, rng):
    labels = rng.choice(len(STATES), row_count, p=[0.5, 0.3, 0.2])
    values = rng.normal(MEANS[labels] + offset, STANDARD_DEVIATIONS).round(2)
    table = pd.DataFrame(values, columns=["temperature", "vibration", "pressure", "current"])
    table.loc[rng.random(row_count) < 0.03, "pressure"] = np.nan
    table.insert(0, "pump_id", first_id + np.arange(row_count))
    return table.assign(
        design=rng.choice(["axial", "radial", "screw"], row_count), state=STATES[labels]
    )


rng = np.random.default_rng(0)
output_directory = Path(__file__).parent
make_plant(400, 1000, 0, rng).to_csv(output_directory / "source.csv", index=False)
target = make_plant(300, 2000, SENSOR_OFFSET, rng)
target.pop("state").to_csv(output_directory / "target_labels.csv", index=False)
target.to_csv(output_directory / "target.csv", index=False)
