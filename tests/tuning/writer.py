"""The other processes of a test of the store."""

import os

from clconv.planning.store import Entry, Measurement, Setting, save


def write_entries(folder, key, name, start):
    os.environ["CLCONV_CACHE_DIR"] = str(folder)
    start.wait(60)
    for version in range(40):
        setting = Setting(name, name, version, "{}")
        save(Entry(key, {setting: Measurement("", 1.0, None)}, setting))
