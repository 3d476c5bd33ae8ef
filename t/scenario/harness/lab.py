"""Starts the servers of a test, and stops them in an order that lets nginx drain."""

import itertools
from contextlib import ExitStack
from functools import cached_property

from .mock import Mock
from .nginx import Nginx
from .openai import echo
from .redis import Redis
from .tls import Authority


class Lab:
    def __init__(self, directory):
        self.dir = directory
        self._numbers = itertools.count(1)
        self._nginxes = []
        self._redises = []
        self._mocks = []

    @cached_property
    def ca(self):
        return Authority(self._directory("ca"))

    def file(self, name, content):
        path = self.dir / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def nginx(self, server="", http="", store="memory", tls=False, start=True, **settings):
        """store is "memory", "redis" for a new empty Redis, or a Redis to share."""
        redis = self.redis() if store == "redis" else None if store == "memory" else store
        if tls:
            certificate, key = self.ca.issue()
            server = f"ssl_certificate {certificate}; ssl_certificate_key {key};\n{server}"
            settings["listen"] = f"ssl {settings.get('listen', '')}"
        nginx = Nginx(
            self._directory("nginx"),
            tls=self.ca.client_context() if tls else None,
            server=server,
            http=http,
            store=redis.directive() if redis else "",
            **settings,
        )
        nginx.redis = redis
        self._nginxes.append(nginx)
        if start:
            nginx.start()
        return nginx

    def config_error(self, server="", http="", **settings):
        """What nginx -t prints for a configuration that it must refuse."""
        passed, output = self.nginx(server, http, start=False, **settings).test_config()
        assert not passed, output
        return output

    def config_ok(self, server="", http="", **settings):
        """What nginx -t prints, warnings included, for one that it must accept."""
        passed, output = self.nginx(server, http, start=False, **settings).test_config()
        assert passed, output
        return output

    def redis(self, *arguments, tls=False, start=True, **options):
        authority = self.ca if tls else None
        redis = Redis(self._directory("redis"), *arguments, authority=authority, **options)
        self._redises.append(redis)
        if start:
            redis.start()
        return redis

    def mock(self, handler=echo, tls=False, **options):
        """tls is True for a certificate for localhost, or the name to certify."""
        names = [tls] if isinstance(tls, str) else []
        mock = Mock(handler, self.ca.server_context(*names) if tls else None, **options)
        self._mocks.append(mock)
        return mock

    def _directory(self, kind):
        path = self.dir / f"{kind}{next(self._numbers)}"
        path.mkdir()
        return path

    def __enter__(self):
        return self

    def __exit__(self, *_):
        steps = [
            *(redis.thaw for redis in self._redises),
            *(nginx.disconnect for nginx in self._nginxes),
            *(mock.stop for mock in self._mocks),
            *(nginx.stop for nginx in reversed(self._nginxes)),
            *(nginx.check_log for nginx in self._nginxes),
            *(redis.stop for redis in self._redises),
        ]
        # Every step runs, even after one has failed.
        with ExitStack() as stack:
            for step in reversed(steps):
                stack.callback(step)
