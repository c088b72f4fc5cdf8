# Each target calls steps of .ci/run, which installs the tools that they need.
.PHONY: test lint api cluster-test bench vuln ci

test: ## Unit tests; needs only Go
	.ci/run unit

lint: ## go vet, golangci-lint and actionlint; needs micromamba
	.ci/run build lint

api: ## The exported API against the last release
	.ci/run api

cluster-test: ## Tests on real kubelets; needs root, Debian, cgroup v1 and micromamba
	.ci/run scheduler attach cluster mount oldest

bench: ## The figures of docs/performance.md; needs what cluster-test needs, and a quiet machine
	.ci/run bench drain

vuln: ## govulncheck; needs the Go vulnerability database
	.ci/run vuln

ci: ## Every check
	.ci/run
