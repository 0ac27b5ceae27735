version: "2"

run:
  build-tags: [full, bench, gpu, browser, deploy, chaos]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocognit
    - gocritic
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
    forbidigo:
      forbid:
        - {pattern: '^(os\.Exit|log\.Fatal.*)$', msg: only main exits}
    depguard:
      # A package name is a prefix, unless it ends in $. Where an import is both allowed and denied, the longer name wins.
      rules:
        agent-stands-alone:
          files: ["${base-path}/services/agent/**"]
          list-mode: lax
          allow: [github.com/jetinfer/jetinfer/services/agent]
          deny: &services
            - {pkg: github.com/jetinfer/jetinfer/services/, desc: a service is reached only over NATS}
        ensemble-stands-alone:
          files: ["${base-path}/services/ensemble/**"]
          list-mode: lax
          allow: [github.com/jetinfer/jetinfer/services/ensemble]
          deny: *services
        gateway-stands-alone:
          files: ["${base-path}/services/gateway/**"]
          list-mode: lax
          allow: [github.com/jetinfer/jetinfer/services/gateway]
          deny: *services
        model-stands-alone:
          files: ["${base-path}/services/model/**"]
          list-mode: lax
          allow: [github.com/jetinfer/jetinfer/services/model]
          deny: *services
        preprocess-stands-alone:
          files: ["${base-path}/services/preprocess/**"]
          list-mode: lax
          allow: [github.com/jetinfer/jetinfer/services/preprocess]
          deny: *services
        shared-and-client-import-no-service:
          files: ["${base-path}/{shared,client}/**"]
          deny: *services
        client-stands-alone:
          files: ["${base-path}/client/**", "!$test"]
          list-mode: lax
          allow: [github.com/jetinfer/jetinfer/client]
          deny:
            - {pkg: github.com/jetinfer/jetinfer/, desc: the public package needs nothing else of this module}

        # Within shared, imports point down these tiers. Tests may reach up.
        #   serving    every package that is not named below
        #   runtimes   onnx pyenv python runtimes (no NATS, and so neither storage nor wire)
        #   storage    auth broker payload queue registry telemetry
        #   helpers    cache hub (no NATS)
        #   formats    batch charset codec graph infer modeldir onnxfile spec suggest tensor wire (no NATS, but for wire's stream settings)
        below-serving:
          files:
            - "${base-path}/shared/{onnx,pyenv,python,runtimes}/**"
            - "${base-path}/shared/{auth,broker,payload,queue,registry,telemetry}/**"
            - "${base-path}/shared/{cache,hub}/**"
            - "${base-path}/shared/{batch,charset,codec,graph,infer,modeldir,onnxfile,spec,suggest,tensor,wire}/**"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/jetinfer/jetinfer/shared/onnx
            - github.com/jetinfer/jetinfer/shared/pyenv
            - github.com/jetinfer/jetinfer/shared/python
            - github.com/jetinfer/jetinfer/shared/runtimes
            - github.com/jetinfer/jetinfer/shared/auth
            - github.com/jetinfer/jetinfer/shared/broker
            - github.com/jetinfer/jetinfer/shared/payload
            - github.com/jetinfer/jetinfer/shared/queue
            - github.com/jetinfer/jetinfer/shared/registry
            - github.com/jetinfer/jetinfer/shared/cache
            - github.com/jetinfer/jetinfer/shared/hub
            - github.com/jetinfer/jetinfer/shared/batch
            - github.com/jetinfer/jetinfer/shared/charset
            - github.com/jetinfer/jetinfer/shared/codec
            - github.com/jetinfer/jetinfer/shared/graph
            - github.com/jetinfer/jetinfer/shared/infer
            - github.com/jetinfer/jetinfer/shared/modeldir
            - github.com/jetinfer/jetinfer/shared/onnxfile
            - github.com/jetinfer/jetinfer/shared/spec
            - github.com/jetinfer/jetinfer/shared/suggest
            - github.com/jetinfer/jetinfer/shared/tensor
            - github.com/jetinfer/jetinfer/shared/wire
          deny:
            - {pkg: github.com/jetinfer/jetinfer/, desc: imports point down the tiers in .golangci.yml}
        below-runtimes:
          files:
            - "${base-path}/shared/{auth,broker,payload,queue,registry,telemetry}/**"
            - "${base-path}/shared/{cache,hub}/**"
            - "${base-path}/shared/{batch,charset,codec,graph,infer,modeldir,onnxfile,spec,suggest,tensor,wire}/**"
            - "!$test"
          deny:
            - {pkg: github.com/jetinfer/jetinfer/shared/onnx$, desc: &runtimes runtimes are a higher tier}
            - {pkg: github.com/jetinfer/jetinfer/shared/onnx/, desc: *runtimes}
            - {pkg: github.com/jetinfer/jetinfer/shared/pyenv, desc: *runtimes}
            - {pkg: github.com/jetinfer/jetinfer/shared/python, desc: *runtimes}
            - {pkg: github.com/jetinfer/jetinfer/shared/runtimes, desc: *runtimes}
        below-helpers:
          files:
            - "${base-path}/shared/{batch,charset,codec,graph,infer,modeldir,onnxfile,spec,suggest,tensor,wire}/**"
            - "!$test"
          deny:
            - {pkg: github.com/jetinfer/jetinfer/shared/cache, desc: &helpers formats import only formats}
            - {pkg: github.com/jetinfer/jetinfer/shared/hub, desc: *helpers}
        no-connection:
          files:
            - "${base-path}/shared/{onnx,pyenv,python,runtimes}/**"
            - "${base-path}/shared/{cache,hub}/**"
            - "${base-path}/shared/{batch,charset,codec,graph,infer,modeldir,onnxfile,spec,suggest,tensor,wire}/**"
            - "!$test"
          deny:
            - {pkg: github.com/nats-io/nats-server, desc: &connection only storage and serving connect to NATS}
            - {pkg: github.com/jetinfer/jetinfer/shared/broker, desc: *connection}
            - {pkg: github.com/jetinfer/jetinfer/shared/payload, desc: *connection}
            - {pkg: github.com/jetinfer/jetinfer/shared/queue, desc: *connection}
            - {pkg: github.com/jetinfer/jetinfer/shared/registry, desc: *connection}
        no-nats:
          files:
            - "${base-path}/shared/{onnx,pyenv,python,runtimes}/**"
            - "${base-path}/shared/{cache,hub}/**"
            - "${base-path}/shared/{batch,charset,codec,graph,infer,modeldir,onnxfile,spec,suggest,tensor}/**"
            - "!$test"
          deny:
            - {pkg: github.com/nats-io/nats.go, desc: &nats this package stays free of NATS}
            - {pkg: github.com/jetinfer/jetinfer/shared/wire, desc: *nats}
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: '(^|/)main(_test)?\.go$', linters: [forbidigo]}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/jetinfer/jetinfer]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
