"""Where PhysioNet publishes the 2012 challenge files, and how to fetch one."""

import logging
from pathlib import Path

import pooch

from ns_envs.errors import InputError

BASE_URL = "https://physionet.org/files/challenge-2012/1.0.0/"
SHA256 = {
    "Outcomes-a.txt": "2613ea60ccda29f87571a7d6b09ad130858a8ccd66325bd073365925026883c2",
    "Outcomes-b.txt": "1305f29734da374a809483229a99f33a9230aa8d4fa74b1a2d6ad788136423d5",
    "Outcomes-c.txt": "0b32dcb7753c0f18f2f5fde498a28618b8879c5e527ce0dae8ad120dd7e205c9",
    "set-a.zip": "1433638192fda622e8bb11a4559b8af2dbb1c69f0e1c3b5b606cc12aabd0a4c5",
    "set-b.zip": "54094c39631797af554ad4233164e004a699521351bd2f2bed50d6564ebc56dc",
    "set-c.tar.gz": "a4a56b95bcee4d50a3874fe298bf2998f2ed0dd98a676579573dc10419329ee1",
}
CREDIT = "PhysioNet/CinC Challenge 2012, by Silva, Moody, Scott, Celi and Mark. Licence: ODC-By 1.0."


def default_folder() -> Path:
    """Where the files go in the user's cache."""
    return Path(pooch.os_cache("nurspecialist")) / "physionet2012"


def fetch(url: str, sha256: str, path: Path) -> None:
    """Make `path` the file with this checksum. Only a verified download replaces a copy that differs."""
    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel(logging.WARNING)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        pooch.retrieve(url, f"sha256:{sha256}", path.name, path.parent)
    except OSError as error:
        raise InputError(
            f"Could not fetch {url} ({error}). Try again, or save the file in {path.parent} yourself."
        ) from error
    except ValueError as error:
        raise InputError(f"{url} does not have the expected SHA-256, {sha256}, so it was not kept.") from error
    finally:
        logger.setLevel(level)
