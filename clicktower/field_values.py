"""The forms in which a filter's field and value meet the catalog's, however each was written."""

import re
import unicodedata

IN_STOCK = "instock"
# Columns that say whether an item can be bought, the most direct first. They filter, and teach the towers
# nothing: an item means the same on the day that it sells out.
STOCK_COLUMNS = (
    *(IN_STOCK, "isinstock", "是否有货", "是否有貨", "有货", "有貨", "available", "isavailable"),
    *("availability", "stockstatus", "库存状态", "庫存狀態", "stock", "stockquantity", "stockqty"),
    *("stocklevel", "inventory", "inventoryquantity", "库存", "庫存", "库存数量", "庫存數量"),
)
_YES = "1 1.0 true t yes y 是 有 有货 有貨 现货 現貨 instock available"
_NO = "0 0.0 false f no n 否 无 無 无货 無貨 缺货 缺貨 售罄 outofstock soldout unavailable"
_FLAGS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_AMOUNT = re.compile(r"-?\d[\d,]*(?:\.\d+)?")


def plain_value(value: str) -> str:
    """
    >>> plain_value(" ＡＣＭＥ  Tools")
    'acme tools'
    """
    return " ".join(unicodedata.normalize("NFKC", value).casefold().split())


def plain_field(name: str) -> str:
    """The form in which `In Stock`, `inStock` and `in_stock` are equal."""
    return re.sub(r"[\W_]", "", plain_value(name)) or name


def is_stock(field: str) -> bool:
    return plain_field(field) in STOCK_COLUMNS


def as_flag(value: str) -> bool | None:
    """Yes or no, where a plain value is a word for one."""
    return _FLAGS.get(value.replace(" ", "").replace("_", ""))


def as_stock(value: str) -> bool | None:
    """The same, and any amount above 0 is yes."""
    return float(value.replace(",", "")) > 0 if _AMOUNT.fullmatch(value) else as_flag(value)
