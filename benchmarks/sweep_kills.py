"""A sweep that is killed must lose nothing."""

import random
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd

import workbench as wb
from benchmarks._measure import WORKBENCH
from benchmarks._tables import table

KILLS = 20
VARY = ["core_count=1:64", "crossbar_count=2:32:2", "crossbar_size=32:256:2:log"]


def command(out, trials):
    options = [f"--out={out}", f"--trials={trials}", *(f"--vary={values}" for values in VARY)]
    return [*WORKBENCH, "sweep", "lenet", "--hw=isaac", *options]


def stored(out):
    return wb.load_sweep(out).results if (out / "sweep.json").exists() else pd.DataFrame()


def rows(results, *without):
    """As tuples that start with the trial, and have None for what is missing."""
    values = results.drop(columns=list(without)).astype(object)
    return set(values.where(values.notna(), None).itertuples(index=False, name=None))


def kills():
    """We send `kill -9` to `workbench sweep` at random moments, and run the same command again each time. The finished
    table is compared with that of an unbroken run.
    """
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        out, journal, kept = Path(scratch, "killed"), Path(scratch, "killed", "journal.log"), []
        for kill in range(KILLS):
            size = journal.stat().st_size if journal.exists() else 0
            with subprocess.Popen(command(out, 4000), stderr=subprocess.DEVNULL) as driver:
                # Three in four land among the trials, and the rest while the command starts or resumes.
                while kill % 4 and driver.poll() is None and not (journal.exists() and journal.stat().st_size > size):
                    time.sleep(0.02)
                time.sleep(rng.uniform(0, 0.5 if kill % 4 else 3))
                driver.kill()
            kept.append(stored(out))
        assert len(kept[-1]) > 0, "Every kill came before the first trial."
        trials = len(kept[-1]) + 20
        for folder in out, Path(scratch, "unbroken"):
            subprocess.run(command(folder, trials), check=True, capture_output=True)
        final, unbroken = stored(out), stored(Path(scratch, "unbroken"))
    # Timings differ from run to run, so equal ones show that a row was kept and not made again.
    lost = {row[0] for results in kept for row in rows(results) - rows(final)}
    doubled = final.duplicated([values.partition("=")[0] for values in VARY]).sum()
    differing = {row[0] for row in rows(final, "compile_time_s") ^ rows(unbroken, "compile_time_s")}
    header = "Kills", "Finished trials lost or run again", "Doubled", "Rows unlike an unbroken run's, but for timings"
    return table(header, [[KILLS, len(lost), doubled, len(differing)]])


TABLES = (kills,)
