"""The items of a release, readable one at a time without loading them all."""

from dataclasses import dataclass

from clicktower.arrays import Array, Stored


@dataclass(frozen=True)
class Catalog(Stored):
    """A table of UTF-8 cells, row after row. Its columns start with item_id and title."""

    columns: Array
    offsets: Array
    text: Array
    groups: Array

    def __len__(self) -> int:
        return len(self.groups)

    def cells(self, items: Array, column: int) -> list[str]:
        places = items.astype(int) * len(self.columns) + column
        text = self.text.data
        bounds = zip(self.offsets[places].tolist(), self.offsets[places + 1].tolist(), strict=True)
        return [str(text[start:end], "utf-8") for start, end in bounds]
