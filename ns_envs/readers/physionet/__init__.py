"""The PhysioNet 2012 stays: fetching, finding and parsing their files."""

from ns_envs.readers.physionet.readings import LIMITS

__all__ = ["LIMITS"]
