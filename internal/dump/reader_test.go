package dump

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scanjob/scanjob/internal/decode"
)

// files maps paths to contents.
type files map[string]string

func (f files) folder(t *testing.T) string {
	dir := t.TempDir()
	for name, content := range f {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

func (f files) tar(t *testing.T) string {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	require.NoError(t, w.WriteHeader(&tar.Header{Name: "./", Typeflag: tar.TypeDir}))
	for _, name := range slices.Sorted(maps.Keys(f)) {
		require.NoError(t, w.WriteHeader(&tar.Header{Name: name, Size: int64(len(f[name]))}))
		_, err := w.Write([]byte(f[name]))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return packed.String()
}

func gzipped(t *testing.T, text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return packed.String()
}

func fileOf(t *testing.T, name, content string) string {
	return filepath.Join(files{name: content}.folder(t), name)
}

// forms gives a path for each way of packing the files.
func (f files) forms(t *testing.T) map[string]string {
	archive := gzipped(t, f.tar(t))
	return map[string]string{
		"folder":              f.folder(t),
		"tar":                 fileOf(t, "bundle.tar", f.tar(t)),
		"tar.gz":              fileOf(t, "bundle.tar.gz", archive),
		"archive in a folder": files{"case/bundle.tgz": archive}.folder(t),
	}
}

func (r *Reader) objectsOf(path string) (Objects, error) {
	var set Set
	r.Visit = set.Add
	err := r.ReadPath(path)
	return set.Objects(), err
}

const webItem = `{"metadata": {"name": "web", "namespace": "shop"}}`

func listOf(kind string, items ...string) string {
	return fmt.Sprintf(`{"kind": "%sList", "apiVersion": "v1", "metadata": {}, "items": [%s]}`, kind, strings.Join(items, ","))
}

func TestCollections(t *testing.T) {
	const aItem = `{"metadata": {"name": "a"}}`
	for name, tc := range map[string]struct{ dumps, others files }{
		"support bundle": {
			dumps: files{
				"b/cluster-resources/nodes.json":                 listOf("Node", aItem),
				"b/cluster-resources/pods/shop.json":             listOf("Pod", webItem),
				"b/cluster-resources/pods/idle.json":             listOf("Pod"),
				"b/cluster-resources/namespaces.json":            listOf("Namespace", `{"metadata": {"name": "shop"}}`),
				"b/cluster-resources/custom-resources/node.yaml": "- apiVersion: longhorn.io/v1\n  kind: Node\n  metadata: {name: disk}\n",
				"b/version.yaml":                                 "apiVersion: troubleshoot.sh/v1beta2\nkind: SupportBundle\n",
			},
			others: files{
				"b/analysis.json":                                    `[{"name": "node.count", "severity": "info"}]`,
				"b/cluster-info/cluster_version.json":                `{"info": {"major": "1"}}`,
				"b/cluster-resources/jobs-errors.json":               `["jobs.batch is forbidden"]`,
				"b/cluster-resources/pods/logs/shop/web/app.log":     podB + "\nstarted\n",
				"b/cluster-resources/custom-resources/redacted.yaml": "- apiVersion: a.io/v1\n  kind: Store\n  password: ***HIDDEN***\n",
				"b/cluster-resources/image-pull-secrets/shop/a.json": `{"example.com": "user"}`,
			},
		},
		"older support bundle": {
			dumps: files{
				"cluster-resources/nodes.json":     "[" + aItem + "]",
				"cluster-resources/pods/shop.json": `{"metadata": {}, "items": [` + webItem + "]}",
				"cluster-resources/pods/idle.json": "[]",
			},
			others: files{"cluster-resources/services/shop.json": "[" + webItem + "]"},
		},
		"must-gather": {
			dumps: files{
				"m/image/cluster-scoped-resources/core/nodes/a.yaml": "---\napiVersion: v1\nkind: Node\nmetadata:\n  name: a\n",
				"m/image/namespaces/shop/core/pods.yaml":             "---\napiVersion: v1\nitems:\n- " + webItem + "\nkind: PodList\nmetadata: {}\n",
				"m/image/namespaces/shop/pods/web/web.yaml":          "---\napiVersion: v1\nkind: Pod\nmetadata: {name: web, namespace: shop}\n",
				"m/image/namespaces/idle/core/pods.yaml":             "---\napiVersion: v1\nitems: null\nkind: PodList\nmetadata: {}\n",
			},
			others: files{
				"m/timestamp":         "2026-03-01 12:00:00 +0000 UTC m=+0.1\n",
				"m/event-filter.html": "<html>kind: Pod</html>",
				"m/image/namespaces/shop/pods/web/app/app/logs/current.log": "",
				"m/image/audit_logs/kube-apiserver/a-audit.log.gz":          gzipped(t, `{"kind": "Event", "apiVersion": "audit.k8s.io/v1"}`)[:20],
				"m/image/nodes/a/a_logs_kubelet.gz":                         gzipped(t, strings.Repeat("Mar 01 kubelet\n", 9))[:30],
				"m/image/etcd_info/member_list.json":                        `{"header": {"cluster_id": 1}}`,
			},
		},
		"cluster-info dump": {
			dumps:  files{"nodes.json": listOf("Node", aItem), "shop/pods.json": listOf("Pod", webItem), "idle/pods.json": listOf("Pod")},
			others: files{"shop/web/logs.txt": startOfApp + podB + endOfApp},
		},
		"a person's folder": {
			dumps: files{"nodes": "\ufeff# a note\r\n" + nodeA, "a/b/c/d/pods.json.gz": gzipped(t, listOf("Pod", webItem)), "idle/pods.json": listOf("Pod")},
			others: files{
				"._nodes": "\x00\x05\x16\x07", "kubeconfig": "apiVersion: v1\nkind: Config\n", "nodes.txt": "NAME  STATUS\n", "empty.json": "",
				"denied.json": `{"kind": "Status", "apiVersion": "v1"}`, "cart.json": `{"items": [1, 2]}`, "cut.json": `{"metadata": {"tool": "x`,
				"openapi.json": `{"apiVersion": "1.0", "paths": {}}`,
				"graph.json":   `{"kind": "node", "id": 3}`, "alert.json": `{"kind": "Pod", "name": "web"}`,
				"worker.txt": `{"kind": "job", "msg": "started"}` + "\npanic\n", "notes.md": "---\nkind: Event\n---\nwhen: at: noon\n",
			},
		},
	} {
		all := maps.Clone(tc.dumps)
		maps.Copy(all, tc.others)
		for form, path := range all.forms(t) {
			t.Run(name+"/"+form, func(t *testing.T) {
				var r Reader
				got, err := r.objectsOf(path)
				require.NoError(t, err)
				assert.Equal(t, "Node/a Pod/web", names(got))
				assert.Equal(t, [2]int{len(tc.dumps), len(tc.others)}, [2]int{r.Dumps, r.PassedOver}, "dumps, and files passed over")
				assert.Equal(t, []string{"idle", "shop"}, r.Coverage.Namespaces())
				assert.True(t, r.Coverage.HasIn(Pods, "idle") && r.Coverage.HasIn(Pods, "shop"))
				assert.False(t, r.Coverage.HasIn(Pods, "other") || r.Coverage.Has(Jobs))
			})
		}
	}
}

func TestADamagedDumpIsNamed(t *testing.T) {
	pods := listOf("Pod", webItem)
	for name, content := range map[string]string{
		"cut.json":                         pods[:len(pods)-5],
		"cut-early.json":                   `{"kind": "PodList", "apiV`,
		"cut.yaml":                         "apiVersion: v1\nitems:\n- " + webItem + "\n",
		"cut-other-kind.json":              `{"kind": "DeploymentList", "apiVersion": "apps/v1", "items": [`,
		"bad-field.json":                   listOf("Pod", `{"spec": 1}`),
		"no-kind.json":                     listOf("", webItem),
		"no-kind.yaml":                     "apiVersion: v1\nitems:\n- " + webItem + "\nkind: List\n",
		"zeros.json":                       pods[:50] + "\x00\x00\x00",
		"after-a-custom-resource.yaml":     "apiVersion: a.io/v1\nkind: Store\n---\n" + podB + "\n---\n{",
		"cut.json.gz":                      gzipped(t, pods)[:40],
		"no-header.json.gz":                "\x1f\x8b\x08",
		"cluster-resources/pods/shop.json": "[" + webItem[:30],
	} {
		for form, path := range (files{"good.json": nodeA, "sub/" + name: content}).forms(t) {
			t.Run(name+"/"+form, func(t *testing.T) {
				_, err := new(Reader).objectsOf(path)
				var named FileError
				require.ErrorAs(t, err, &named)
				assert.True(t, strings.HasPrefix(named.Name, path) && strings.HasSuffix(filepath.ToSlash(named.Name), "sub/"+name), named.Name)
			})
		}
	}
}

func TestADamagedArchiveIsNeverSilent(t *testing.T) {
	whole := gzipped(t, files{"a.json": nodeA, "b.log": "text", "c.json": podB}.tar(t))
	for cut := 2; cut < len(whole); cut++ {
		_, err := new(Reader).objectsOf(fileOf(t, "bundle.tar.gz", whole[:cut]))
		require.ErrorIs(t, err, errDamaged, "cut at %d of %d", cut, len(whole))
	}
	wrongSum := []byte(whole)
	wrongSum[len(whole)-8]++
	_, err := new(Reader).objectsOf(fileOf(t, "bundle.tar.gz", string(wrongSum)))
	require.ErrorContains(t, err, "checksum")
}

func TestATarThatIsCutAnywhereIsNeverSilent(t *testing.T) {
	whole := files{"a.json": nodeA, "b.log": "text", strings.Repeat("long/", 60) + "c.json": podB}.tar(t)
	read := func(archive string) error {
		return (&Reader{Visit: new(Set).Add}).ReadStream("bundle", strings.NewReader(archive))
	}
	require.NoError(t, read(whole))
	for cut := 512; cut < len(whole); cut += 64 {
		require.ErrorIs(t, read(whole[:cut]), errDamaged, "cut at %d of %d", cut, len(whole))
		require.ErrorIs(t, read(gzipped(t, whole[:cut])), errDamaged, "cut at %d, and then compressed", cut)
		require.ErrorIs(t, read(files{"inner.tar": whole[:cut]}.tar(t)), errDamaged, "cut at %d, and then packed", cut)
	}
}

func TestWhatMayFollowAnArchive(t *testing.T) {
	plain := files{"a.json": nodeA, "b.json": podB}.tar(t)
	packed, zeros := gzipped(t, plain), strings.Repeat("\x00", 2*headBytes)
	for name, tc := range map[string]struct {
		archive string
		want    error
	}{
		"one zero":                 {packed + "\x00", nil},
		"a block of zeros":         {packed + zeros, nil},
		"zeros after a plain tar":  {plain + zeros, nil},
		"rubbish in tar's padding": {plain + "rubbish", nil},
		"zeros after a dump":       {gzipped(t, nodeA+podB) + zeros, nil},
		"zeros after an inner one": {files{"inner.tgz": packed + zeros}.tar(t), nil},
		"several gzip members":     {gzipped(t, plain[:700]) + gzipped(t, "") + gzipped(t, plain[700:]) + zeros, nil},
		"rubbish after zeros":      {packed + zeros + "some other bytes", errDamaged},
		"zeros for the checksum":   {packed[:len(packed)-8] + zeros, errDamaged},
		"a second tar":             {plain + zeros + plain, errJoined},
		"a second tar.gz":          {packed + zeros + packed, errJoined},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := new(Reader).objectsOf(fileOf(t, "bundle", tc.archive))
			require.ErrorIs(t, err, tc.want)
			assert.Equal(t, "Node/a Pod/b", names(got))
		})
	}
}

func TestAFileThatIsAskedForMustBeADump(t *testing.T) {
	for content, says := range map[string]string{gzipped(t, "started\n"): "not a dump", "PK\x03\x04": "zip archive"} {
		t.Run(says, func(t *testing.T) {
			_, err := new(Reader).objectsOf(fileOf(t, "input", content))
			require.ErrorContains(t, err, says)
		})
	}
	got, err := new(Reader).objectsOf(fileOf(t, "dump.log.gz", gzipped(t, clusterInfo["JSON"])))
	require.NoError(t, err)
	assert.Equal(t, "Node/a Pod/web Event/e", names(got))
}

func TestLinks(t *testing.T) {
	dir, elsewhere := files{"a.json": nodeA}.folder(t), t.TempDir()
	for link, target := range map[string]string{
		filepath.Join(dir, "loop"): dir, filepath.Join(dir, "broken"): "absent", filepath.Join(dir, "b.json"): fileOf(t, "b.json", podB),
		filepath.Join(elsewhere, "latest"): dir,
	} {
		require.NoError(t, os.Symlink(target, link))
	}
	var r Reader
	got, err := r.objectsOf(filepath.Join(elsewhere, "latest"))
	require.NoError(t, err)
	assert.Equal(t, "Node/a Pod/b", names(got))
	assert.Equal(t, 2, r.PassedOver)
}

func TestLimitsApplyToWhatAnArchiveExpandsTo(t *testing.T) {
	half := nodeA + strings.Repeat(" ", mib/2)
	var huge bytes.Buffer
	require.NoError(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "a.log", Size: maxExpandedBytes + 1}))
	layered := nodeA
	for range maxLayers + 1 {
		layered = gzipped(t, layered)
	}
	for name, tc := range map[string]struct {
		archive string
		limit   int64
		says    string
	}{
		"one file":          {gzipped(t, half+half), mib, "expands past"},
		"the sum of files":  {gzipped(t, files{"a.json": half, "b.log": half}.tar(t)), mib, "expands past"},
		"inner archives":    {files{"a.json.gz": gzipped(t, half), "b.json.gz": gzipped(t, half)}.tar(t), mib, "expands past"},
		"a size in a tar":   {gzipped(t, huge.String()), 0, "size limit of 16 GiB"},
		"layers":            {layered, 0, "packed more than 8 times"},
		"a dump's own size": {gzipped(t, files{"a.json": `{"apiVersion": "v1", "kind": "Pod", "a": "` + strings.Repeat("a", 65*mib)}.tar(t)), 0, "a.json: line 1: one object is over"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := (&Reader{maxExpanded: tc.limit}).objectsOf(fileOf(t, "archive", tc.archive))
			require.ErrorContains(t, err, tc.says)
		})
	}
	_, err := (&Reader{maxExpanded: mib}).objectsOf(fileOf(t, "archive", gzipped(t, files{"a.json": half}.tar(t))))
	require.NoError(t, err)
}

func TestNothingIsUnpacked(t *testing.T) {
	path := fileOf(t, "bundle.tar.gz", gzipped(t, files{"a.json": nodeA}.tar(t)))
	t.Setenv("TMPDIR", filepath.Join(path, "unusable"))
	got, err := new(Reader).objectsOf(path)
	require.NoError(t, err)
	assert.Equal(t, "Node/a", names(got))
	beside, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	assert.Len(t, beside, 1)
}

func TestManualStatesTheLimits(t *testing.T) {
	page, err := os.ReadFile("../../docs/commands.md")
	require.NoError(t, err)
	for _, row := range []string{
		fmt.Sprintf("item by item | %d GiB |", decode.MaxJSONBytes>>30),
		fmt.Sprintf("as text | %d GiB |", maxYAMLBytes>>30),
		fmt.Sprintf("lays it out | %d MiB |", maxUncutBytes/mib),
		fmt.Sprintf("archives included | %d GiB |", maxExpandedBytes>>30),
		fmt.Sprintf("one file | %d |", maxLayers),
	} {
		assert.Contains(t, string(page), row)
	}
}
