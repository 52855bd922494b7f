seed: 0

# The shop's files. Each path is a file or a folder of files, relative to the workspace.
data:
  catalog: data/raw/catalog.csv
  clicks: data/raw/clicks
  labels: data/raw/labels       # an empty folder means none
  users: data/raw/users         # an empty folder means none
  rules: null                   # a table of query, rule and value; null is none
  synonyms: null                # Elasticsearch or Solr synonyms; null is none
  dictionary: null              # a jieba user dictionary; null is none
  # The shop's own column names, as in {item_id: sku}.
  columns:
    catalog: {}
    clicks: {}
    labels: {}
    users: {}
  fields: null                  # categorical catalog columns beyond brand and category; null finds them
  timezone: UTC                 # of timestamps that name no zone
  date_order: null              # dmy, mdy or ymd, for dates such as 01/02/26
  encoding: null                # of text files; null detects it
  window_days: 90               # of the log are used, counted back from its newest
  events: {}                    # the shop's own event names, as in {tap: click}
  cart_weight: 2.0              # where a click weighs 1
  purchase_weight: 4.0

# How much may be wrong before the run stops. Shares are of a table's rows.
validate:
  max_malformed: 0.05           # rows that cannot be split into the header's cells
  max_missing: 0.2              # rows with an empty required cell, per column
  max_invalid: 0.05             # rows with an unreadable value, per column
  max_duplicate_items: 0.05     # catalog rows that give an item_id other values
  max_unknown_items: 0.3        # log rows whose item is not in the catalog
  tolerated_rows: 5             # pass any share but 0, if at most half of the table
  min_items: 1
  min_clicks: 0
  accept_days: []               # days on which the log changed on purpose, as in ['2026-03-05']
  # More than one person does.
  robots:
    clicks_per_minute: 60
    clicks_per_day: 500
    searches_per_day: 2000
  # How far a day may be from the days before it. A fall is a share of the usual value; 1 allows any.
  days:
    click_rate_fall: 0.75
    skip_rate_fall: 0.75
    empty_queries_rise: 0.2
    unreadable_rows_rise: 0.2
    unknown_items_rise: 0.5
    unknown_rows_rise: 0.8
    position_spread_fall: 0.75
    top_clicks_fall: 0.6
    query_fit_fall: 0.5
    missing_positions_rise: 0.5 # only warns
    volume_factor: 4.0          # times more or fewer rows; only warns
  # The shop's own, as Great Expectations configurations: {type: .., kwargs: .., severity: ..}.
  expectations:
    days: []
    catalog: []
    clicks: []
    labels: []
    users: []

# The pretrained model that lstm_dssm's words, or the transformer towers, start from.
pretrain:
  model: null                   # a Hugging Face name or a folder; null is none
  epochs: 0                     # of further masked-language training, on the snapshot
  snapshot: data/raw/snapshot.parquet # the shop's text, frozen; taken when missing
  max_texts: 100000             # a larger snapshot is sampled down
  max_length: 48                # pieces read of a text
  batch_size: 32
  learning_rate: 5e-05

# Held-out searches are the newest ones, or whole queries in a log without times.
prepare:
  validation_share: 0.1         # stops training and fits the blend
  test_share: 0.05              # scores the candidate
  max_held_out: 4000            # searches in each of the two, at most
  max_vocabulary: 100000        # tokens with a vector of their own
  half_life_days: 7.0           # age at which a click counts half as recent
  max_day_factor: 3.0           # a day's clicks weigh at most this many times those of the days around it
  items_per_rule: 8             # that a rule or a synonym gives to training
  max_rule_pairs: 20000         # from all rules and synonyms together

# An item is skipped when it was shown above a click and not clicked.
mine:
  min_skips: 5                  # shoppers who must have skipped it for the query
  max_click_ratio: 0.25         # its clicks over what its positions predict, at most
  max_click_share: 0.1          # of the query's clicks; with more, it is spared

# The matcher, which learns how a query's terms should lie in a title.
match:
  epochs: 3                     # 0 leaves it out
  max_queries: 20000            # to train on, drawn from a larger log

# The towers.
model:
  kind: dpsr                    # dpsr, dssm, lstm_dssm or transformer
  width: null                   # of the vectors; null is the kind's own
  heads: 1                      # vectors per query
  beta: 0.1                     # temperature of the soft choice among heads
  layers: null                  # hidden widths, for dpsr and dssm; null is the kind's own
  plain: false                  # dpsr as in its paper: plain means and ReLU layers
  max_length: null              # lstm_dssm's words or transformer's pieces; null is the kind's own
  personal: none                # profile, or history as well, puts data on users in the release
  history_limit: 50             # a user's newest clicks that count

# Warm-up on queries cut from titles, then clicks until validation stops improving.
train:
  loss: softmax                 # softmax or hinge
  temperature: null             # softmax only; null is the kind's own
  margin: 0.6                   # hinge only
  alpha: 0.5                    # share of negatives drawn uniformly; the rest are in-batch
  popularity_correction: true   # spares items that are often in-batch negatives
  negatives: null               # shared by a batch; null is the kind's own
  mined_negatives: 2            # added to each click whose query has any
  unclicked_negatives: 0        # shown but never clicked, added to each click
  hard_negatives: 0             # mined by the towers, added to each click
  hard_ranks:                   # the first and last rank mined
  - 101
  - 500
  label_weight: 3.0             # clicks that a person's label is worth
  anonymous_share: 0.5          # of clicks that train with their user hidden
  batch_size: null              # null is the kind's own
  learning_rate: null           # null is the kind's own
  warmup_epochs: null           # null is the kind's own
  max_warmup_items: 60000       # per epoch, drawn from a larger catalog
  epochs: null                  # on clicks, at most; null is the kind's own
  patience: 2                   # epochs without a gain before stopping
  catch_up_epochs: null         # on all searches, held-out ones too; null is the kind's own
  max_epoch_examples: null      # a larger epoch is sampled down; null is the kind's own
  device: auto                  # auto takes CUDA when there is one
  precision: auto               # of large products; auto takes bfloat16 where the hardware has it

# Training and embedding under torchrun, when there is more than one node or process.
cluster:
  nodes: 1                      # machines; all but this one run `clicktower worker`
  processes: 1                  # on each machine: one for each GPU
  address: null                 # of the machine that runs the flow
  port: 29500
  timeout_s: 600                # to wait for a node before the run fails

# The FAISS index is chosen for the catalog's size and tuned against exact search.
index:
  min_recall: 0.97              # share of the exact top 100 that it must find
  max_exact_items: 10000        # catalogs up to this size are searched exactly

# Fitting the blend and scoring the candidate.
evaluate:
  min_searches: 200             # with fewer test searches, the blend is fixed and not compared
  cutoff_cost: 0.003            # nDCG@10 that the relevance cut-off may lose on validation searches

# The gate, and what is kept.
publish:
  confidence: 0.95              # how sure a loss must be to refuse the candidate
  tolerance: 0.01               # nDCG@10 by which two trainings may differ, beyond the searches' noise
  max_shrink: 0.3               # share by which the live catalog may shrink at once
  baseline_run: null            # a TREC run of the shop's own engine, to be no worse than; null is none
  baseline_queries: null        # its table of query_id and query; null where each id is the query
  promotion: auto               # manual waits for `clicktower promote`
  keep: 5                       # models whose releases, validated data and DVC cache are kept

# Any run. A passing fault is a killed stage, a busy lock, or a network or I/O error.
run:
  threads: null                 # that a stage may use; null is every core
  retries: 2                    # of a stage, after a passing fault
  retry_delay_s: 20
  max_copy_wait_s: 120          # for input files that are still growing

# `clicktower schedule`, which reads these as it starts.
schedule:
  cron: 0 2 * * *
  timezone: null                # of the cron; null is this machine's
  port: 4200                    # of Prefect's UI, on 127.0.0.1; 0 takes a free one
  deployment: null              # its name in Prefect; null makes one from the workspace's path
  max_hours: 20.0               # a scheduled run that takes longer fails

# Alerts go to the Apprise URL in the environment variable CLICKTOWER_ALERT_URL.
alerts:
  max_log_age_days: 2           # alert when the log's newest day is older; null never does
