"""torch_npu's releases, and the one that the stand-in behaves as. docs/ascend-releases.md has the table."""

import enum
import re


class Release(enum.IntEnum):
    CANN_8_0_RC1 = enum.auto()
    CANN_8_0_RC2 = enum.auto()
    CANN_8_0_RC3 = enum.auto()
    CANN_8_0 = enum.auto()
    CANN_8_1 = enum.auto()
    CANN_8_2 = enum.auto()
    CANN_8_3 = enum.auto()
    CANN_8_5 = enum.auto()
    CANN_9_0 = enum.auto()
    CANN_9_1 = enum.auto()
    AFTER_9_1 = enum.auto()


# Each release's first wheel in each series of torch.
FIRST_WHEELS = {
    Release.CANN_8_0_RC1: "2.1.0.post3 2.2.0",
    Release.CANN_8_0_RC2: "2.1.0.post6 2.2.0.post2 2.3.1",
    Release.CANN_8_0_RC3: "2.1.0.post8 2.3.1.post2 2.4.0 2.5.1rc1",
    Release.CANN_8_0: "2.1.0.post10 2.3.1.post4 2.4.0.post2",
    Release.CANN_8_1: "2.5.1 2.1.0.post12 2.3.1.post6 2.4.0.post4 2.6.0rc1 2.7.1rc1",
    Release.CANN_8_2: "2.6.0 2.1.0.post13 2.5.1.post1 2.8.0rc1 2.9.0rc1",
    Release.CANN_8_3: "2.7.1 2.1.0.post17 2.6.0.post3 2.8.0",
    Release.CANN_8_5: "2.9.0 2.6.0.post5 2.7.1.post2 2.8.0.post2 2.10.0rc1",
    Release.CANN_9_0: "2.10.0 2.7.1.post4 2.8.0.post4 2.9.0.post2 2.11.0rc1 2.12.0rc1",
    Release.CANN_9_1: "2.11.0 2.7.1.post8 2.9.0.post6 2.10.0.post4 2.12.0 2.13.0rc1",
    Release.AFTER_9_1: "2.14.0 2.7.1.post11 2.9.0.post9 2.10.0.post7 2.11.0.post3 2.12.0.post3 2.13.0",
}
# These wheels are of an older release than their numbers suggest.
OUT_OF_ORDER = {"2.1.0.post15": Release.CANN_8_1, "2.9.1": Release.CANN_9_0}
# One wheel of each release, the oldest first.
WHEELS = [wheels.split()[0] for wheels in FIRST_WHEELS.values()]


def _parse(wheel):
    """The series of torch, and the wheel's place in that series."""
    match = re.match(r"(\d+)\.(\d+)\.\d+(?:\.?(rc|post)(\d+))?", wheel)
    if not match:
        raise ValueError(f"`{wheel}` is not a version such as 2.1.0.post10")
    major, minor, kind, number = match.groups()
    stage = ["rc", None, "post"].index(kind)
    return (int(major), int(minor)), (stage, int(number or 0))


def release_of(wheel):
    if wheel in OUT_OF_ORDER:
        return OUT_OF_ORDER[wheel]
    series, place = _parse(wheel)
    newest_series, _ = _parse(WHEELS[-1])
    if series >= newest_series:
        return max(Release)
    for release in reversed(Release):
        for first_series, first_place in map(_parse, FIRST_WHEELS[release].split()):
            if first_series == series and first_place <= place:
                return release
    raise ValueError(f"torch_npu {wheel} is older than CANN 8.0.RC1")


class _Current:
    def choose(self, wheel):
        self.release = release_of(wheel)
        self.torch_series, _ = _parse(wheel)


current = _Current()


def since(release):
    return current.release >= release


def require(holds, limit):
    """Raises also where the real kernel's result is unspecified."""
    if not holds:
        raise RuntimeError(f"torch_npu of {current.release.name}: {limit}")
