import pytest
from inputs import workbook

from clicktower.cli import building, checking
from clicktower.cli.main import build_parser
from clicktower.tasks.validate import check_inputs
from clicktower.tasks.validate.recognise import recognise_columns


def recognised(shop):
    data = recognise_columns(shop.root, shop.data())
    check_inputs(shop.root, data)
    return data.columns


@pytest.mark.parametrize(
    ("header", "mapping"),
    [
        ("query,item_id,sku,keyword", {}),
        (
            "Search Term,SKU,Date,Time,Rank",
            {"query": "Search Term", "item_id": "SKU", "timestamp": "Time", "position": "Rank"},
        ),
        (
            "导出,今天\n搜索词,商品ID,是否点击",
            {"query": "搜索词", "item_id": "商品ID", "clicked": "是否点击"},
        ),
        ("query,results,clicked", {"shown_ids": "results", "clicked_ids": "clicked"}),
        ("query,sku,impressions,clicks", {"item_id": "sku"}),
        ("query_id,user_query,sku", {"search_id": "query_id", "query": "user_query", "item_id": "sku"}),
        ("query_id,user_query,query_response_hit_ids", {}),
        ("query_id,action_name,event_attributes.object.object_id", {}),
    ],
)
def test_usual_names_in_a_log_are_recognised(shop, header, mapping):
    assert recognised(shop.write("clicks/d.csv", header + "\n")).clicks == mapping


def test_of_two_ids_in_a_catalog_the_one_in_the_log_is_taken(empty):
    empty.write(
        "catalog/c.xlsx", workbook(说明=[["a", "b"]], 商品=[["id", "sku", "product_id", "标题", "品牌"]])
    )
    empty.write("clicks/d.jsonl", '{"id": 1, "q": "mug", "productId": 1}').write("users/u.csv", "ID,gender\n")
    columns = recognised(empty)
    assert columns.catalog == {"item_id": "product_id", "title": "标题", "brand": "品牌"}
    assert (columns.clicks, columns.users) == ({"item_id": "productId", "query": "q"}, {"user_id": "ID"})


def test_init_prints_and_writes_the_mapping_and_validate_prints_a_table(empty, monkeypatch, capsys):
    empty.write("catalog/c.csv", "商品ID,标题\n7,保温杯\n".encode("gbk"))
    empty.write("clicks/d.csv", "Search Term,SKU\n杯,7\n杯,7\n杯,8\n")
    monkeypatch.chdir(empty.root)
    building.init(build_parser().parse_args(["init", "shop", "--catalog", "catalog", "--clicks", "clicks"]))
    assert "data.columns.catalog: {item_id: '商品ID', title: '标题'}" in capsys.readouterr().out

    monkeypatch.chdir("shop")
    checking.validate(build_parser().parse_args(["validate"]))
    assert [line.split() for line in capsys.readouterr().out.splitlines()[:4]] == [
        ["table", "read", "kept", "set", "aside"],
        ["catalog", "1", "1", "0"],
        ["clicks", "3", "2", "1"],
        ["1", "unknown", "item"],
    ]


@pytest.mark.parametrize("header", ["date,time", "日期,时间"])
def test_a_date_and_a_time_in_separate_columns_are_joined(shop, header):
    times = ["2026/1/2,8:05", "2026/1/2,2026-01-02 09:00", "2026-01-02 00:00:00,下午3:10:00"]
    shop.write("clicks/log.csv", f"{header},query,item_id\n" + "".join(f"{time},mug,A\n" for time in times))
    shop.run(columns=recognise_columns(shop.root, shop.data()).columns)
    assert [str(when) for (when,) in shop.rows("clicks", "timestamp")] == [
        "2026-01-02 08:05:00",
        "2026-01-02 09:00:00",
        "2026-01-02 15:10:00",
    ]
