//go:build full

package models

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const s3Identities = `{"identities": [
  {"name": "owner", "credentials": [{"accessKey": "owner", "secretKey": "hush-hush"}], "actions": ["Admin", "Read", "List", "Write"]},
  {"name": "anonymous", "actions": ["Read:public"]}]}`

// startS3 runs SeaweedFS with the buckets "models" and "public", and returns its address and a function that stores a file.
func startS3(t *testing.T) (endpoint string, put func(bucket, key, content string)) {
	weed := mesh.Path("bin/seaweedfs/bin/weed")
	require.FileExists(t, weed, "run .ci/install seaweedfs")
	dir := mesh.Folder(t, map[string]string{"s3.json": s3Identities})
	args := []string{
		"server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=8", "-volume.max=64",
		"-s3", "-s3.config=" + filepath.Join(dir, "s3.json"), "-s3.port.iceberg=0",
		"-filer.localSocket=" + filepath.Join(dir, "f"), "-s3.localSocket=" + filepath.Join(dir, "s"),
	}
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		for _, flag := range []string{".port.grpc=", ".port="} {
			address := mesh.ReservePort(t)
			_, port, err := net.SplitHostPort(address)
			require.NoError(t, err)
			args, endpoint = append(args, "-"+part+flag+port), "http://"+address
		}
	}
	server := exec.Command(weed, args...)
	server.Dir, server.Env, server.Stderr = dir, []string{"HOME=" + dir}, t.Output()
	require.NoError(t, mesh.Tie(t, server).Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	client := s3.New(s3.Options{
		BaseEndpoint: &endpoint, UsePathStyle: true, Region: "us-east-1", Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider("owner", "hush-hush", ""),
	})
	for _, bucket := range []string{"models", "public"} {
		mesh.Until(t, "S3 makes a bucket", func() bool {
			_, err := client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: &bucket})
			return err == nil
		})
	}
	return endpoint, func(bucket, key, content string) {
		mesh.Until(t, "S3 stores a file", func() bool {
			_, err := client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &bucket, Key: &key, Body: strings.NewReader(content)})
			return err == nil
		})
	}
}

func TestSourcesOnS3(t *testing.T) {
	t.Parallel()
	endpoint, put := startS3(t)
	put("models", "one/a b+é%20.txt", "one")
	put("models", "net/deep/labels.txt", "deep")
	put("models", "net/other.bin", "other")
	put("models", "network/deep/labels.txt", "not under net/")
	put("public", "labels.txt", "open")
	home := mesh.Folder(t, map[string]string{
		"config":      "[profile team]\nendpoint_url = " + endpoint + "\n",
		"credentials": "[team]\naws_access_key_id = owner\naws_secret_access_key = hush-hush\n",
	})
	// No setting of the machine applies, and its metadata service is never asked.
	var isolated []string
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			isolated = append(isolated, name+"=")
		}
	}
	isolated = append(isolated, "AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE="+filepath.Join(home, "config"), "AWS_SHARED_CREDENTIALS_FILE="+filepath.Join(home, "credentials"))
	m := mesh.New(t)
	m.Gateway()
	start := func(variables string, args ...string) *mesh.Process {
		all := append(strings.Fields(variables), "JETINFER_CACHE="+t.TempDir())
		return m.Start(append(append(isolated[:len(isolated):len(isolated)], all...), args...)...)
	}
	nobody := "AWS_ENDPOINT_URL=" + endpoint
	keys, profile := nobody+" AWS_ACCESS_KEY_ID=owner AWS_SECRET_ACCESS_KEY=hush-hush", "AWS_PROFILE=team"

	for _, c := range []struct{ variables, source, reason string }{
		{nobody, "s3://models/net/other.bin", "this host has no AWS credentials"},
		{keys + "-wrong", "s3://models/net/", "403 SignatureDoesNotMatch"},
		{keys, "s3://models/absent", "no such file or folder"},
		{keys, "s3://absent/file", "404 NoSuchBucket"},
	} {
		push := start(c.variables, "push", mesh.Folder(t, map[string]string{"bad/model.yaml": labelled(c.source, "labels.txt")}))
		require.NotZero(t, push.Wait())
		require.Contains(t, push.Output(), c.reason)
		require.NotContains(t, push.Output(), "hush")
	}
	require.Zero(t, start(nobody, "push", mesh.Folder(t, map[string]string{"open/model.yaml": labelled("s3://public/labels.txt", "labels.txt")})).Wait())
	dir := mesh.Folder(t, map[string]string{
		"one/model.yaml":  labelled("s3://models/one/a b+é%20.txt", "a b+é%20.txt"),
		"deep/model.yaml": labelled("s3://models/net\ninclude: ['*.txt']", "deep/labels.txt"),
	})
	require.Zero(t, start(keys, "push", dir).Wait())

	put("models", "net/deep/labels.txt", "DEEP")
	refusing := start(profile, "preprocess")
	refusing.Await(`s3://models/net/deep/labels.txt.*it has changed since the push`)
	refusing.Kill()
	require.Zero(t, start(profile, "push", dir).Wait())
	start(profile, "preprocess").AwaitNth(3, `msg=serving`)
	for model, label := range map[string]string{"one": `["one"]`, "deep": `["DEEP"]`, "open": `["open"]`} {
		require.Contains(t, labelOf(m, model), label)
	}
}
