"""Joins the Ray cluster that there is, or starts a private one that talks to nothing else."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import ray
from ray._private import node, ray_constants, services

from accel.spi import Finding, LaunchError
from accel.spi.text import exception_text

#: Read by Ray's own processes: loopback only, and no usage statistics.
_PRIVATE_VARIABLES = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
#: Nothing is put in Ray's object store, so it gets little more than the least that Ray allows.
_OBJECT_STORE_BYTES = 80 * 2**20
#: The address that has Ray start a cluster.
_NEW = "local"
#: The launches that use a connection which this module made.
_users: set[object] = set()


def connect(user: object, ranks: int) -> None:
    """A connection that the program has made itself is used, and left as it is."""
    if ray.is_initialized() and not _users:
        return
    if not _users:
        try:
            _init(ranks)
        except Exception as error:
            message = f"Ray did not start: {exception_text(error).splitlines()[0]}"
            fix = "Check RAY_ADDRESS and `ray status`. `ray stop` clears a cluster that has gone."
            raise LaunchError(Finding.error("ray-unavailable", message, fix)) from error
    _users.add(user)


def disconnect(user: object) -> None:
    if user in _users:
        _users.remove(user)
        if not _users:
            ray.shutdown()


def can_grow() -> bool:
    """A cluster that this process has started is one node, and gets no more."""
    own = ray._private.worker.global_worker.node
    return own is None or not own.is_head()


@contextmanager
def kept_private() -> Iterator[None]:
    """A cluster that is started inside this block stays on loopback, and looks nothing up."""
    with (
        mock.patch.dict(os.environ, _PRIVATE_VARIABLES),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even without the dashboard and statistics, this process asks three clouds' metadata
        # services where it runs. Ray has no switch for that, and nothing here needs the process.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        yield


def _init(ranks: int) -> None:
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    # Always given, since without an address Ray starts a cluster with all of its defaults.
    address = os.environ.get("RAY_ADDRESS") or services.find_bootstrap_address(None) or _NEW
    if address != _NEW:
        ray.init(address, **quiet)
        return
    with kept_private():
        ray.init(
            _NEW,
            num_cpus=ranks,
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            _plasma_directory=tempfile.gettempdir(),
            **quiet,
        )
