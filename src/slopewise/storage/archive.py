"""Saving and loading estimators."""

import io
import json
import os
import zipfile
import zlib
from typing import Any

import numpy as np

from slopewise.atomic import open_atomic_writer
from slopewise.errors import InputError
from slopewise.storage.encoding import check_consistency, encode_json_value
from slopewise.storage.estimators import deserialize_estimator, find_estimator_class, serialize_estimator
from slopewise.storage.migration import migrate_to_current_version

FORMAT = "slopewise model"
# The format version that `save` writes. Each increment needs a step in migration.py.
VERSION = 8
_MANIFEST_NAME = "model.json"
# The exceptions that a corrupt zip file raises.
_ARCHIVE_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError
# The exceptions that a missing key or a value of the wrong type or shape raises.
_CONTENT_ERRORS = LookupError, ValueError, TypeError, AttributeError


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, without its training rows, to one file.

    Parameters
    ----------
    model : estimator
        A fitted slopewise regression or reducer.
    path : str or path-like
        The file to write. The write is atomic: after a failure, any existing file is unchanged.
    """
    if find_estimator_class(type(model).__name__) is not type(model) or not hasattr(model, "n_features_in_"):
        raise InputError("Only a fitted slopewise estimator can be saved. Call save(model, path) after fit.")
    arrays: list[np.ndarray] = []
    estimator = encode_json_value(serialize_estimator(model), arrays)
    manifest = {"format": FORMAT, "version": VERSION, "estimator": estimator, "arrays": len(arrays)}
    with open_atomic_writer(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A ZipInfo has a fixed timestamp, so the same model gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_MANIFEST_NAME), json.dumps(manifest, allow_nan=False), zipfile.ZIP_DEFLATED)
        for array_index, array in enumerate(arrays):
            content = io.BytesIO()
            np.save(content, array, allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(f"{array_index}.npy"), content.getbuffer(), zipfile.ZIP_DEFLATED, 1)


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote, in this or any earlier release. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
        The file to read. A damaged file, or one of a newer format, raises `InputError`.

    Returns
    -------
    estimator
        A fitted estimator of the saved class, without training rows.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = json.loads(archive.read(_MANIFEST_NAME))
                _check_format_version(manifest, path)
                contents = (io.BytesIO(archive.read(f"{array_index}.npy")) for array_index in range(manifest["arrays"]))
                arrays = [np.load(content, allow_pickle=False) for content in contents]
            record = migrate_to_current_version(manifest["estimator"], arrays, manifest["version"])
            check_consistency(record["fitted"])
            return deserialize_estimator(record)
        except InputError:
            raise
        except (*_ARCHIVE_ERRORS, *_CONTENT_ERRORS) as error:
            raise InputError(
                f"{str(path)!r} is damaged or is not a slopewise model. Restore a copy, or save the model again."
            ) from error


def _check_format_version(manifest: dict[str, Any], path: str | os.PathLike[str]) -> None:
    check_consistency(manifest["format"] == FORMAT and manifest["version"] >= 1)
    if manifest["version"] > VERSION:
        raise InputError(
            f"{str(path)!r} has format version {manifest['version']}, newer than the {VERSION} that this release "
            "reads. Upgrade slopewise."
        )
