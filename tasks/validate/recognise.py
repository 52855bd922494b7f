"""The usual names of each column, from which `init` writes a mapping."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from clicktower.settings import Columns, Data
from clicktower.tasks.validate.files import find_files
from clicktower.tasks.validate.headers import inspect
from clicktower.tasks.validate.tables import CATALOG, CLICKS, LISTS, TABLES, Table, fold

# In order of preference. Case, spaces and punctuation do not matter.
USUAL_NAMES = {
    "item_id": "sku sku_id product_id goods_id product_uid product_sku item_sku product_code item_code asin "
    "article_id doc_id object_id pid clicked_item_id clicked_sku item product "
    "商品id 商品编号 商品编码 商品編號 产品id 货号 宝贝id",
    "title": "product_title item_title product_name item_name goods_name name "
    "标题 標題 商品标题 商品名称 商品名稱 商品名 产品名称 宝贝标题 名称",
    "brand": "brand_name product_brand manufacturer vendor 品牌 品牌名称",
    "category": "category_name product_category product_type category_path "
    "类目 類目 分类 分類 品类 类别 商品类目",
    "group_id": "item_group_id parent_id parent_sku spu spu_id 款号",
    "query": "search_term search_query query_text search_keyword search_text search_phrase user_query "
    "keyword keywords term q 搜索词 搜尋詞 搜索关键词 关键词 關鍵詞 关键字 關鍵字 查询词 查询",
    "timestamp": "event_time event_timestamp click_time clicked_at search_time query_time datetime "
    "created_at ts time 时间 時間 点击时间 搜索时间 时间戳 event_date date 日期",
    "date": "event_date search_date click_date 日期",
    "user_id": "customer_id member_id uid user visitor_id user_pseudo_id "
    "用户id 用戶id 会员id 用户编号 买家id",
    "search_id": "query_id request_id 搜索id 请求id",
    "position": "rank pos result_position click_position 位置 排名 排序位置",
    "clicked": "is_clicked is_click click was_clicked 是否点击 是否點擊 点击",
    "event": "event_type event_name action action_name action_type behavior_type 行为 行为类型 事件 事件类型",
    "carted": "added_to_cart add_to_cart is_cart cart 是否加购 加购",
    "purchased": "is_purchased is_purchase purchase ordered bought 是否购买 是否下单 购买",
    "shown_ids": "shown shown_items shown_item_ids impressed_item_ids impression_ids impressions result_ids "
    "results item_ids product_ids skus 曝光商品 展示商品",
    "clicked_ids": "clicked_item_ids clicked_items clicked_skus click_ids clicks clicked 点击商品",
    "carted_ids": "carted_item_ids cart_item_ids cart_ids cart_items carted 加购商品",
    "purchased_ids": "purchased_item_ids purchased_items purchase_ids purchases purchased 购买商品",
    "label": "relevance grade judgment judgement relevant rating 标签 相关性 相关度",
}


@dataclass(frozen=True)
class _AnyUsualNames(Table):
    """Lets a header be found, below title rows or among sheets, before its mapping is known."""

    known: Table = CATALOG

    def lacks(self, names: Sequence[str], data: Data) -> list[str]:
        return self.known.lacks(names, _mapped(data, {self.name: _recognise(self.known, names, ())}))


def recognise_columns(root: Path, data: Data) -> Data:
    """`data` with a mapping for each column that a table's last filled file has under a usual name."""
    headers = {table: _header(root, table, data) for table in TABLES}
    # A catalog may have both a sku and a product_id. The one that the log also has is the one to join on.
    shared = set(map(fold, headers[CATALOG])) & set(map(fold, headers[CLICKS]))
    mappings = {table.name: _recognise(table, names, shared) for table, names in headers.items()}
    if CLICKS.is_ubi(headers[CLICKS], _mapped(data, mappings)):
        mappings[CLICKS.name] = {}
    return _mapped(data, mappings)


def _mapped(data: Data, mappings: dict[str, dict[str, str]]) -> Data:
    return replace(data, columns=Columns(**mappings))  # type: ignore[arg-type]


def _header(root: Path, table: Table, data: Data) -> tuple[str, ...]:
    lenient = _AnyUsualNames(table.name, table.required, known=table)
    files = reversed(find_files(root, table, data))
    return next(
        (source.names for file in files for source in inspect(file, lenient, data) if source.names), ()
    )


def _recognise(table: Table, names: Sequence[str], preferred: Collection[str]) -> dict[str, str]:
    free = {fold(name): name for name in names}
    mapping: dict[str, str] = {}

    def take(column: str) -> bool:
        usual = [column, *USUAL_NAMES.get(column, "").split(), *["id"] * (column == table.key)]
        found = [name for name in map(fold, usual) if name in free]
        if column == "item_id" and fold(column) not in found:
            found.sort(key=lambda name: name not in preferred or name == "id")
        if found and (name := free.pop(found[0])) and found[0] != fold(column):
            mapping[column] = name
        return bool(found)

    columns = [column for column in table.columns + table.shaping if column not in ("item_id", *LISTS)]
    # In a log without an item column, `clicked` and `impressions` are lists of ids.
    if "item_id" in table.columns and not take("item_id") and table is CLICKS:
        columns = [*LISTS, *columns]
    for column in columns:
        take(column)
    return mapping
