from dataclasses import replace

from stream_ad.offline.config import FieldCheck, JobConfig
from stream_ad.offline.job import Job
from stream_ad.offline.source import BatchSource
from stream_ad.offline.training import Trainer
from tests.support.feedback import sale, stream
from tests.support.streams import Run, batch_of, pipeline


def test_training_on_merged_partitions_leaves_a_serial_number_out(tmp_path):
    rows = [row | {"serial": number} for number, row in enumerate(stream(0, [sale], 3999)[0])]

    def batches(partition):
        stamps = [number // 600 for number in range(partition, len(rows), 2)]  # many share one
        yield replace(batch_of(rows[partition::2]), partitions=[partition] * len(stamps), timestamps=stamps)

    config, notes = JobConfig("test", pipeline().settings, None, False, frozenset()), []
    job = Job(config, BatchSource("sales", batches, 2), FieldCheck({}), notes.append)
    model = Trainer(job).train(tmp_path, lambda count: None)
    assert notes == ["serial is left out: it looks like a counter, which moves only one way"]
    later = [rows[0] | {"serial": 10**6}, rows[0] | {"amount": 10**6}]
    assert [it["anomaly"] for it in Run(pipeline(model)).feed(later).messages] == [False, True]
