"""Profiles and histories, for personalisation."""

import logging
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from clicktower.arrays import Array, gather, offsets_of
from clicktower.settings import Model
from clicktower.tasks.prepare.columns import distinct
from clicktower.tasks.prepare.split import SplitLog
from clicktower.tasks.tables import Split, UserSearches, Visits
from clicktower.users import NO_VALUE, Users, id_keys

log = logging.getLogger(__name__)

# A value that one user alone has, such as a name, is no profile.
MIN_USERS_PER_VALUE = 2


def read_profiles(path: Path) -> tuple[Array, Array]:
    """Users' keys, and their profiles of shape (users, fields), with values numbered across all fields."""
    table = pq.ParquetFile(path).read()
    fields = [name for name in table.column_names if name != "user_id"]
    profiles = np.full((len(table), max(len(fields), 1)), NO_VALUE, np.int32)
    for place, name in enumerate(fields):
        values, value_of_user = distinct(table[name])
        shared = np.bincount(value_of_user, minlength=len(values)) >= MIN_USERS_PER_VALUE
        shared &= np.array([value != "" for value in values], bool)
        numbers = np.where(shared, profiles.max(initial=NO_VALUE) + shared.cumsum(), NO_VALUE)
        profiles[:, place] = numbers[value_of_user]
    return id_keys(table["user_id"].to_pylist()), profiles


class UserLog:
    """Every click with its user, sorted by user and then time. Anonymous clicks belong to one last user."""

    def __init__(self, clicks: SplitLog, keys: Array, profiles: Array, history_limit: int) -> None:
        table = clicks.user_clicks()
        ids, id_of_click = distinct(table["user_id"])
        named, click_keys = np.array([text != "" for text in ids], bool), id_keys(ids)
        self.keys, self.limit = np.union1d(keys, click_keys[named]), history_limit
        self.profiles = np.full((len(self.keys) + 1, profiles.shape[1]), NO_VALUE, np.int32)
        self.profiles[self.keys.searchsorted(keys)] = profiles
        users = np.where(named, self.keys.searchsorted(click_keys), len(self.keys))[id_of_click]
        order = np.argsort(users, kind="stable")
        self.users, self.named = users[order].astype(np.int64), named[id_of_click][order]
        self.queries, self.items, self.splits, self.searches, self.times, self.search_times = (
            table[name].to_numpy()[order] for name in ("query", "item", "split", "search", "time", "began")
        )

    def _ranges(self, events: Array, users: Array, before: Array | int) -> tuple[Array, Array]:
        """Where, among the `events`, each user's newest ones before a time start and end."""
        timeline = self.users[events] << 32 | self.times[events]
        ends = timeline.searchsorted(users << 32 | before)
        return np.maximum(timeline.searchsorted(users << 32), ends - self.limit), ends

    def visits(self, through: Split) -> Visits:
        """The clicks up to the end of that split, each with what its user clicked before its search began."""
        events = np.flatnonzero((self.splits <= through) & self.named)
        clicks = np.flatnonzero(self.splits <= through)
        clicks = clicks[np.lexsort((self.items[clicks], self.queries[clicks]))]
        users = self.users[clicks]
        starts, ends = self._ranges(events, users, self.search_times[clicks])
        return Visits(
            self.queries[clicks], self.items[clicks], self.profiles[users], starts, ends, self.items[events]
        )

    def users_through(self, split: Split) -> Users:
        """What is known of each user before any search of a later split began."""
        cut_off = self.search_times[self.splits > split].min(initial=2**32 - 1)
        events = np.flatnonzero((self.splits <= split) & self.named)
        starts, ends = self._ranges(events, np.arange(len(self.keys)), cut_off)
        known = np.flatnonzero((ends > starts) | (self.profiles[:-1] != NO_VALUE).any(1))
        places, lengths = gather(np.column_stack([starts, ends]).ravel(), 2 * known)
        return Users(
            self.keys[known],
            self.profiles[known],
            offsets_of(lengths),
            self.items[events[places]],
            np.array([self.limit]),
        )

    def held_out(self, split: Split) -> UserSearches:
        """Where a whole query is held out, each of its users makes one search."""
        clicks = np.flatnonzero((self.splits == split) & self.named)
        clicks = clicks[np.lexsort((self.users[clicks], self.searches[clicks]))]
        _, firsts, lengths = np.unique(
            self.searches[clicks] << 32 | self.users[clicks], return_index=True, return_counts=True
        )
        return UserSearches(
            self.queries[clicks[firsts]],
            offsets_of(lengths),
            self.items[clicks],
            np.ones(len(clicks), np.int32),
            self.keys[self.users[clicks[firsts]]],
        )


def prepare_users(clicks: SplitLog, users_file: Path, settings: Model, folder: Path) -> None:
    """Write what `model.personal` asks for and the shop's columns allow."""
    folder.mkdir(exist_ok=True)
    # The train stage depends on the folder, and DVC keeps no empty one.
    (folder / ".keep").touch()
    if settings.personal == "none":
        return
    if not clicks.has_users():
        log.info("Switched off: personalisation (no user_id in the clicks)")
        return
    keys, profiles = read_profiles(users_file)
    limit = settings.history_limit if settings.personal == "history" and clicks.timed else 0
    lacking = [] if profiles.any() else ["profiles (no users with a field in common)"]
    if settings.personal == "history" and not clicks.timed:
        lacking.append("histories (no timestamp in the clicks)")
    if lacking:
        log.info(f"Switched off: personalisation by {' and by '.join(lacking)}")
    if not (limit or profiles.any()):
        return
    users = UserLog(clicks, keys, profiles, limit)
    for split in Split:
        users.users_through(split).save(folder / "known" / split.folder)
    for split in (Split.TRAIN, Split.TEST):
        users.visits(split).save(folder / "visits" / split.folder)
    for split in (Split.VALIDATION, Split.TEST):
        users.held_out(split).save(folder / "searches" / split.folder)
