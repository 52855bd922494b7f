# The one definition of the pipeline: `dvc repro` and `clicktower run` both run this graph.
stages:
  fingerprint:
    desc: Check params.yaml, and hash the shop's files and each stage's code, wherever it is installed.
    cmd: clicktower stage fingerprint
    always_changed: true
    outs:
      - data/fingerprint:
          cache: false

  validate:
    desc: Read the shop's files into Parquet, set bad rows and days aside, and stop on a bad night.
    cmd: clicktower stage validate
    deps:
      - data/fingerprint/validate.txt
      - data/fingerprint/inputs.txt
      - data/fingerprint/knowledge.txt
      - ${data.catalog}
      - ${data.clicks}
      - ${data.labels}
      - ${data.users}
    params: [data, validate]
    outs: [data/validate]

  snapshot:
    desc: Pass on the frozen text for masked-language training, and freeze it first if it is missing.
    cmd: clicktower stage snapshot
    deps:
      - data/fingerprint/snapshot.txt
      - data/fingerprint/frozen.txt
      - data/validate/catalog.parquet
      - data/validate/clicks.parquet
      - data/validate/labels.parquet
    params: [seed, prepare, model.kind, pretrain.model, pretrain.epochs, pretrain.snapshot]
    outs: [data/snapshot]

  pretrain:
    desc: Fetch the pretrained model, if one is named, and train it further on the frozen text.
    cmd: clicktower stage pretrain
    deps:
      - data/fingerprint/pretrain.txt
      - data/fingerprint/pretrained.txt
      - data/snapshot
    params: [seed, model.kind, pretrain, train.device]
    outs: [data/pretrain]

  prepare:
    desc: Split the searches, and turn all text into arrays.
    cmd: clicktower stage prepare
    deps:
      - data/fingerprint/prepare.txt
      - data/validate/catalog.parquet
      - data/validate/clicks.parquet
      - data/validate/labels.parquet
      - data/validate/users.parquet
      - data/validate/knowledge.json
      - data/snapshot
      - data/pretrain
    params:
      - seed
      - prepare
      - data.timezone
      - pretrain.model
      - model.kind
      - model.max_length
      - model.personal
      - model.history_limit
      - train.unclicked_negatives
    outs: [data/prepare]

  mine:
    desc: Collect most-skipped items, labels and rules, for training and to hold at search time.
    cmd: clicktower stage mine
    deps:
      - data/fingerprint/mine.txt
      - data/validate/catalog.parquet
      - data/validate/label_origins.parquet
      - data/validate/knowledge.json
      - data/prepare/catalog
      - data/prepare/clicks
      - data/prepare/evidence
    params: [mine]
    outs: [data/mine]

  match:
    desc: Build the BM25 index and the speller, and train the matcher.
    cmd: clicktower stage match
    deps:
      - data/fingerprint/match.txt
      - data/prepare/catalog
      - data/prepare/tokenizer
      - data/prepare/titles
      - data/prepare/queries.parquet
      - data/prepare/clicks
      - data/mine/train
    params: [seed, match, train.label_weight]
    outs: [data/match]

  train:
    desc: Train the towers to be scored, then catch them up on the held-out searches to be published.
    cmd: clicktower stage train
    deps:
      - data/fingerprint/train.txt
      - data/prepare/catalog/groups.npy
      - data/prepare/vocabulary
      - data/prepare/item_bags
      - data/prepare/query_bags
      - data/prepare/clicks
      - data/prepare/searches
      - data/prepare/users
      - data/pretrain
      - data/mine/train
      - data/mine/test
    params: [seed, pretrain.model, model, train, cluster.nodes, cluster.processes]
    outs: [data/train/towers]
    plots:
      - data/train/curve.json:
          cache: false
          x: epoch
          y: loss

  embed:
    desc: Give every item a vector.
    cmd: clicktower stage embed
    deps:
      - data/fingerprint/embed.txt
      - data/prepare/item_bags
      - data/train/towers
    params: [train.device, train.precision]
    outs: [data/embed]

  index:
    desc: Build the FAISS index, checked against exact search, and the click memory.
    cmd: clicktower stage index
    deps:
      - data/fingerprint/index.txt
      - data/prepare
      - data/train/towers
      - data/embed
    params: [seed, index]
    outs: [data/index]

  evaluate:
    desc: Fit the blend and the cut-off on validation searches, and score test searches beside BM25.
    cmd: clicktower stage evaluate
    deps:
      - data/fingerprint/evaluate.txt
      - data/prepare
      - data/train/towers
      - data/embed
      - data/match
      - data/index
    params: [seed, evaluate]
    outs: [data/evaluate]
    metrics:
      - data/metrics.json:
          cache: false

  bundle:
    desc: Assemble the candidate release, with clicks up to the newest day.
    cmd: clicktower stage bundle
    deps:
      - data/fingerprint/bundle.txt
      - data/prepare
      - data/mine
      - data/train/towers
      - data/match
      - data/index
      - data/evaluate
      - data/metrics.json
    outs: [data/bundle]

  publish:
    desc: Put the candidate live if it passes the gate. It reads and writes releases/, outside DVC.
    cmd: clicktower stage publish
    always_changed: true
    deps:
      - data/bundle
      - data/validate
      - data/prepare
      - data/mine
      - data/match
      - data/train/towers
      - data/embed
      - data/index
      - data/evaluate
    params: [seed, prepare, index, evaluate, publish]
