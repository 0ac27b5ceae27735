version: "2"

run:
  build-tags: [full, bench]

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
      rules:
        shared-imports-no-service:
          files: ["**/shared/**", "**/client/**"]
          deny:
            - {pkg: github.com/jetinfer/jetinfer/services, desc: shared code imports no service}
        services-meet-only-on-nats:
          files: ["**/services/**"]
          list-mode: lax
          # Go itself keeps a service's internal packages from the others.
          deny:
            - {pkg: github.com/jetinfer/jetinfer/services/gateway$, desc: services never import each other}
            - {pkg: github.com/jetinfer/jetinfer/services/model$, desc: services never import each other}
            - {pkg: github.com/jetinfer/jetinfer/services/preprocess$, desc: services never import each other}
            - {pkg: github.com/jetinfer/jetinfer/services/ensemble$, desc: services never import each other}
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
