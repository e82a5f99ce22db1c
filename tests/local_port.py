"""A function as a port in this process, which saves starting a child for each of many checks."""

from nmsref.check.request import Request
from nmsref.check.run import check
from nmsref.ports.signatures import ways_to_call
from nmsref.ports.targets import Callee
from nmsref.ports.worker import Worker


class LocalPort:
    name, timeout, hangs = "local", 60, 0

    def __init__(self, function):
        self.worker = Worker(Callee(ways_to_call(function)))
        self.offers = self.worker.offers()

    def forget(self):
        """Nothing can be forgotten here, so a port that keeps state needs a real child."""

    def run(self, call, expected_seconds=0):
        return self.worker.answer(call)


def check_function(function, allow=(), **declared):
    return check(LocalPort(function), Request(declared, allow))


def named(result, key="faults"):
    return {finding["id"] for finding in result[key]}
