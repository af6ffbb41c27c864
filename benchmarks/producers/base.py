"""What the producers share."""

import random
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack


class Producer(ABC):
    topic: str
    fault: str  # what the summary of its alert must name

    def __init__(self, folder, broker):
        self.folder, self.broker, self.random = folder, broker, random.Random(0)
        self.cleanup = ExitStack()

    @abstractmethod
    def start(self):
        """Starts its programs, which write a first message."""

    @abstractmethod
    def plant_fault(self): ...

    def step(self):
        """A twentieth of a second of usual traffic, where the program makes none by itself."""
        return

    def work(self, seconds):
        for _ in range(20 * seconds):
            self.step()
            time.sleep(0.05)

    def close(self):
        self.cleanup.close()

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def spawn(self, *command, stop=signal.SIGTERM, **options):
        """In the foreground, until `close`."""
        process = self.cleanup.enter_context(subprocess.Popen(command, cwd=self.folder, **options))
        self.cleanup.callback(process.send_signal, stop)
        return process
