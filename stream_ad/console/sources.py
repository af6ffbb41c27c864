"""The console's view of Kafka: the app's topics, and the tables that follow three of them."""

import asyncio
import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

from stream_ad.console.tables import AlertTable, IncidentTable
from stream_ad.engine.pipeline import Pipeline
from stream_ad.errors import Unavailable, UserError
from stream_ad.feedback.live import FeedbackTable
from stream_ad.service.admin import TopicInfo
from stream_ad.service.concurrency import first_error_group
from stream_ad.service.connection import Connection
from stream_ad.service.follower import Table, TopicFollower
from stream_ad.service.routing import routed_topic
from stream_ad.service.tools.cluster import Cluster, connect, kafka_errors
from stream_ad.service.tools.scores import ScoreTopic
from stream_ad.settings.pipeline import app_topics, output_topics
from stream_ad.settings.section import suggestion
from stream_ad.topology.schema import Topology

_POLL_SECONDS = 1
_log = logging.getLogger(__name__)


class Loading(Exception):
    """A topic has not been read to its end yet."""


class NotFound(UserError):
    pass


class Sources:
    def __init__(self, topology: Topology, connection: Connection) -> None:
        self.topology, self.connection = topology, connection
        self.topics: dict[str, TopicInfo] | None = None  # those that exist
        self.problem: str | None = None  # why what is shown may be out of date
        self._cluster: Cluster | None = None
        self._pipelines = {name: Pipeline(name, settings) for name, settings in topology.pipelines.items()}
        self._incidents, self._alerts = TopicFollower(IncidentTable), TopicFollower(AlertTable)
        self._feedback = TopicFollower(partial(FeedbackTable, with_events=True))

    async def run(self) -> None:
        while True:
            try:
                with kafka_errors(self.connection):
                    await self._follow()
            except UserError as error:
                if str(error) != self.problem:
                    _log.warning("%s; trying again", error)
                self.problem = str(error)
            await asyncio.sleep(_POLL_SECONDS)

    async def _follow(self) -> None:
        followers: dict[str, TopicFollower[Any]] = {
            "incidents": self._incidents,
            "grouping": self._alerts,
            "feedback": self._feedback,
        }
        async with connect(self.connection) as cluster, first_error_group() as tasks:
            try:
                for role, follower in followers.items():
                    tasks.create_task(follower.run(cluster.admin, cluster.reader, partial(self.shared, role)))
                while True:
                    needed = app_topics(self.topology.app).values()
                    self.topics = await cluster.admin.topics(needed, optional=set(self._topic_names()))
                    self._cluster, self.problem = cluster, None
                    await asyncio.sleep(_POLL_SECONDS)
            finally:
                self._cluster = None

    def _topic_names(self) -> Iterator[str]:
        for name, settings in self.topology.pipelines.items():
            yield from (settings.topic, routed_topic(self.topology.app, name), *output_topics(name, settings))

    @property
    def cluster(self) -> Cluster:
        if self._cluster is None:
            raise Unavailable(self.problem) if self.problem else Loading
        return self._cluster

    def shared(self, role: str) -> TopicInfo | None:
        return (self.topics or {}).get(app_topics(self.topology.app)[role])

    def topic(self, name: str) -> TopicInfo:
        if self.cluster and name not in (self.topics or {}):
            raise NotFound(
                f"there is no topic {name} that this login may see; `stream-ad run` creates its outputs"
            )
        return (self.topics or {})[name]

    @property
    def incidents(self) -> IncidentTable:
        return self._table(self._incidents, "incidents")

    @property
    def alerts(self) -> AlertTable:
        return self._table(self._alerts, "grouping")

    @property
    def feedback(self) -> FeedbackTable:
        return self._table(self._feedback, "feedback")

    def _table(self, follower: TopicFollower[Table], role: str) -> Table:
        if self.topics is not None and not self.shared(role):
            return follower.new_table()
        if follower.table is None:
            raise Unavailable(self.problem) if self.problem else Loading
        return follower.table

    def pipeline(self, name: str) -> Pipeline:
        if name not in self._pipelines:
            raise NotFound(f"the topology has no pipeline {name!r}; {suggestion(name, self._pipelines)}")
        return self._pipelines[name]

    def scores(self, pipeline: Pipeline) -> ScoreTopic:
        topic = self.topic(output_topics(pipeline.name, pipeline.settings).scores)
        return ScoreTopic(self.cluster, topic, pipeline.name)
