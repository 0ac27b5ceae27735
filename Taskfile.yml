# Needs only go, a C compiler and python3: .ci/install puts pinned tools into ./bin when they are first needed.
# `.ci/install task` gives you task itself, as bin/task.
version: "3"

tasks:
  default:
    silent: true
    cmd: "{{shellQuote .TASK_EXE}} --list"

  build:
    desc: Build bin/jetinfer
    cmd: go build -o bin/jetinfer ./cmd/jetinfer

  test:
    desc: Run the tests
    cmd: go test ./...

  test:race:
    desc: Run the tests with the race detector
    cmd: go test -race -timeout 60m ./...

  test:full:
    desc: Run the tests, with those that download gigabytes or take minutes, such as torch, kserve, perf_analyzer and ONNX's own models; those of S3 and llama.cpp need micromamba
    cmds:
      - .ci/install seaweedfs llama triton
      - go test -tags full -timeout 120m ./...

  test:browser:
    desc: Test the dashboard; needs Chromium
    cmd: go test -tags browser -run '^TestDashboard' ./tests/dashboard ./tests/access

  test:disk:
    desc: Test a full disk; needs Linux that allows `unshare --map-root-user --mount`
    cmd: go test -tags userns -run '^TestAFullDisk' ./tests/tasks

  test:hosts:
    desc: Test a mesh on several hosts, with latency and cut links; needs Linux with iproute2 that allows `unshare --map-root-user --net --mount`
    cmd: go test -tags netns -count 1 -run '^TestSeveralHosts$' ./tests/cluster

  test:gpu:
    desc: Test on real GPUs, which must be free
    cmd: go test -tags gpu -p 1 -timeout 60m -run GPU ./shared/runtime/runtimes ./tests/models

  test:deploy:
    desc: Check deploy/ and exported images, as root; docs/operate/deploy.md lists the tools that it needs
    cmd: go test -tags deploy -timeout 30m ./tests/deploy ./tests/image

  chaos:
    desc: Break a cluster at least 200 times under 100,000 tasks (JETINFER_TEST_SEED, JETINFER_CHAOS_FAULTS, JETINFER_CHAOS_TASKS)
    dir: tests/cluster
    cmd: go test -tags chaos -timeout 120m -run '^TestChaos$'

  fuzz:
    desc: Fuzz every parser; `task fuzz -- TIME PATTERN` sets the time for each and picks some
    cmd: .ci/fuzz {{.CLI_ARGS}}

  dist:
    desc: Build the release archive and the wheel into bin/dist
    cmd: scripts/dist

  cross:
    desc: Compile for linux/arm64 and darwin/arm64, C code included, which takes minutes; `task cross -- PLATFORM` picks one
    cmd: scripts/cross {{.CLI_ARGS}}

  lint:
    desc: Check Go with golangci-lint, and Python with ruff and mypy
    cmd: .ci/lint

  # Given no package, go test shows the output as it comes and never answers from its cache.
  bench:
    desc: Measure requests/s and latency beside a bare HTTP echo (BENCH_ROWS, BENCH_CALLERS, BENCH_ROUNDS, BENCH_TIME)
    dir: tests/bench
    cmd: go test -tags bench -timeout 60m -run '^TestServing$'

  bench:peers:
    desc: Measure beside MLServer, BentoML, LitServe, mosec and Triton; `task bench:peers -- WORK` picks one work (BENCH_ROWS, BENCH_ROUNDS, BENCH_TIME, BENCH_PLOT)
    dir: tests/bench
    cmds:
      - ../../.ci/install bare mlserver bentoml litserve mosec triton
      - go test -tags bench -timeout 60m -run '^TestPeers$/{{.CLI_ARGS}}'

  bench:tasks:
    desc: Measure tasks/s beside Celery, and a long queue; needs redis-server (BENCH_ROWS, BENCH_ROUNDS, BENCH_TASKS, BENCH_BACKLOG)
    dir: tests/bench
    cmds:
      - ../../.ci/install celery
      - go test -tags bench -timeout 60m -run '^Test(Tasks|Backlog)$'

  bench:batches:
    desc: Measure a gateway's memory and lines/s with an OpenAI batch of 2,000 and of 50,000 lines (BENCH_LINES)
    dir: tests/bench
    cmd: go test -tags bench -timeout 60m -run '^TestBatches$'

  bench:callbacks:
    desc: Measure ensembles with --callbacks pool against inline (BENCH_ROWS, BENCH_ROUNDS, BENCH_TIME)
    dir: tests/bench
    cmd: go test -tags bench -timeout 60m -run '^TestCallbacks$'

  bench:busy:
    desc: Measure how much of the time a model that sleeps 2 ms a batch is at work (BENCH_TIME)
    dir: tests/bench
    cmd: go test -tags bench -timeout 60m -run '^TestBusy$'

  bench:engines:
    desc: Measure streams beside llama-server called directly, and 1,000 of a stand-in; needs micromamba, and a small chat model's file in BENCH_GGUF (BENCH_ROUNDS, BENCH_TIME)
    dir: tests/bench
    cmds:
      - ../../.ci/install llama
      - go test -tags bench -timeout 60m -run '^TestEngines$/{{.CLI_ARGS}}'

  bench:scaling:
    desc: Measure 1 to 8 replicas of a model that sleeps, and a slow one among them (BENCH_ROUNDS, BENCH_TIME)
    dir: tests/bench
    cmd: go test -tags bench -timeout 60m -run '^TestScaling$'

  bench:overload:
    desc: Offer a model ten times what it can take (BENCH_SECONDS, BENCH_ROWS)
    dir: tests/bench
    cmd: go test -tags bench -timeout 60m -run '^TestOverload$'

  bench:traffic:
    desc: Measure priorities, fair shares and the cache (BENCH_TIME, BENCH_BACKLOG, BENCH_ROWS)
    dir: tests/bench
    cmd: go test -tags bench -timeout 60m -run '^TestTraffic'

  bench:soak:
    desc: Send a million requests through all APIs, and compare what stays behind (BENCH_REQUESTS)
    dir: tests/bench
    cmd: go test -tags bench -timeout 60m -run '^TestSoak$'

  bench:models:
    desc: Measure start, idle and scrapes with 20 and 200 models (BENCH_MODELS, BENCH_SECONDS)
    dir: tests/bench
    cmd: go test -tags bench -timeout 60m -run '^TestManyModels$'

  bench:memory:
    desc: Measure disk and memory after 40 pushes of a 50 MB model, and the peak of 100 MB through three steps (BENCH_ROWS, BENCH_PUSHES, BENCH_ROUNDS)
    dir: tests/bench
    cmd: go test -tags bench -timeout 60m -run '^Test(Pushes|LargeTensor)$'

  generate:
    desc: Write the gRPC code, the examples' models and the tests' fixtures again; `task generate -- FOLDER` limits it to one folder
    cmds:
      - .ci/install python-tools
      - |
        find {{.CLI_ARGS | default "."}} \( -path ./bin -o -name '.?*' \) -prune -o \( -name generate.py -o -name train.py \) -print |
          sort | xargs -t -n 1 bin/python-tools/bin/uv run --script
