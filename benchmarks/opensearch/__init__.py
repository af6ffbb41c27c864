"""OpenSearch's detector without OpenSearch: AWS's thresholded Random Cut Forest. It needs a JDK and Maven."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

_HERE = Path(__file__).parent


def anomaly_grades(files, seed=0):
    """For each series, each row's grade from 0 to 1. OpenSearch calls any grade over 0 an anomaly."""
    # It takes one value for each interval, and fills the gaps itself.
    taken = [~np.isnan(it.values[:, 0]) & (np.diff(it.millis, prepend=-1) > 0) for it in files]
    text = "\n".join(
        "".join(map("{} {}\n".format, it.millis[rows] // 1000, it.values[rows, 0]))
        for it, rows in zip(files, taken, strict=True)
    )
    with tempfile.TemporaryDirectory() as jars:
        fetch = "dependency:copy-dependencies", f"-DoutputDirectory={jars}"
        subprocess.run(["mvn", "-B", "-q", "-f", _HERE / "pom.xml", *fetch], check=True, stdout=sys.stderr)
        java = "java", "-XX:+UseSerialGC", "-cp", f"{jars}/*", _HERE / "Grades.java", str(seed)
        printed = subprocess.run(java, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    grades = np.zeros(sum(map(len, taken)))
    grades[np.concatenate(taken)] = np.array(printed.split(), float)
    return np.split(grades, np.cumsum([len(it) for it in taken])[:-1])
