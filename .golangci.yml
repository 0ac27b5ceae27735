version: "2"

run:
  build-tags: [full, bench, gpu, browser, deploy, chaos, userns, netns]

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

        # Each layer of shared imports only the layers that it names. Tests may reach up, and control may import any.
        core:
          files: ["${base-path}/shared/core/**", "!$test"]
          list-mode: lax
          allow: [github.com/jetinfer/jetinfer/shared/core/]
          deny: &offline
            - &layers {pkg: github.com/jetinfer/jetinfer/, desc: docs/internals/layout.md says what each layer may import}
            - {pkg: github.com/nats-io/, desc: this layer works without NATS}
        format:
          files: ["${base-path}/shared/format/**", "!$test"]
          list-mode: lax
          allow: [github.com/jetinfer/jetinfer/shared/core/, github.com/jetinfer/jetinfer/shared/format/]
          deny: *offline
        runtime:
          files: ["${base-path}/shared/runtime/**", "!$test"]
          list-mode: lax
          allow: [github.com/jetinfer/jetinfer/shared/core/, github.com/jetinfer/jetinfer/shared/format/, github.com/jetinfer/jetinfer/shared/runtime/]
          deny: *offline
        mesh:
          files: ["${base-path}/shared/mesh/**", "!$test", "!**/brokertest/**"]
          list-mode: lax
          allow: [github.com/jetinfer/jetinfer/shared/core/, github.com/jetinfer/jetinfer/shared/mesh/]
          deny: [*layers]
        serve:
          files: ["${base-path}/shared/serve/**", "!$test"]
          list-mode: lax
          allow: [github.com/jetinfer/jetinfer/shared/core/, github.com/jetinfer/jetinfer/shared/format/, github.com/jetinfer/jetinfer/shared/runtime/, github.com/jetinfer/jetinfer/shared/mesh/, github.com/jetinfer/jetinfer/shared/serve/]
          deny: [*layers]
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
