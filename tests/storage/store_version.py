"""Write the stored files for a new format version: python tests/storage/store_version.py"""

import json

from test_archive import REGRESSIONS, STORED_DIRECTORY, VERSION, compute_reference_values, make_training_data

import slopewise as sw

directory = STORED_DIRECTORY / f"v{VERSION}"
directory.mkdir(parents=True)  # fails if it exists: the files of a released version never change
models = {name: fit(*make_training_data()) for name, fit in REGRESSIONS.items()} | {
    "reducer": sw.CentralSubspace().fit(*make_training_data())
}
for name, model in models.items():
    sw.save(model, directory / f"{name}.sw")
(directory / "answers.json").write_text(
    json.dumps({name: compute_reference_values(model) for name, model in models.items()}, indent=0)
)
