package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const (
	// s3Lifetime is how long settings and credentials serve before they are looked up again, so that new keys need no restart.
	s3Lifetime = time.Minute
	// maxObjects bounds the files that one prefix brings. A push keeps a lock file open for each.
	maxObjects = 1000
)

var bucketPattern = regexp.MustCompile(`^\w[\w.-]*$`)

// object is a key or a prefix. As for the AWS CLI, it is taken as written, and not percent-decoded.
type object struct{ bucket, key string }

func parseObject(source string) (object, error) {
	rest, isS3 := strings.CutPrefix(source, "s3://")
	bucket, key, _ := strings.Cut(rest, "/")
	if !isS3 || !bucketPattern.MatchString(bucket) {
		return object{}, infer.Errorf(infer.InvalidInput, "write s3://bucket/key for a file, or s3://bucket/prefix/ for a folder; credentials go in the environment or in ~/.aws")
	}
	return object{bucket, key}, nil
}

func (o object) String() string { return "s3://" + o.bucket + "/" + o.key }

// s3Access is the SDK's client, with what was learned in making and using it.
type s3Access struct {
	client *s3.Client
	made   time.Time
	// unsigned says why there are no credentials. Requests then go without, which a public bucket allows.
	unsigned error
	// regions has those of the buckets that are not in the configured one.
	regions sync.Map
}

func (c *Client) s3(ctx context.Context) (*s3Access, error) {
	c.s3Lock.Lock()
	defer c.s3Lock.Unlock()
	if c.s3Access != nil && time.Since(c.s3Access.made) < s3Lifetime {
		return c.s3Access, nil
	}
	settings, err := config.LoadDefaultConfig(ctx, config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("reading the AWS settings: %w", err)
	}
	if settings.Region == "" {
		// The clients that assume roles are made with the settings, and need a region too.
		settings, err = config.LoadDefaultConfig(ctx, config.WithLogger(logging.Nop{}), config.WithRegion("us-east-1"))
		if err != nil {
			return nil, fmt.Errorf("reading the AWS settings: %w", err)
		}
	}
	access := &s3Access{}
	_, access.unsigned = settings.Credentials.Retrieve(ctx)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if _, ok := errors.AsType[*processcreds.ProviderError](access.unsigned); ok {
		// The SDK's error repeats what the program printed, which may hold a key.
		access.unsigned = errors.New("the profile's credential_process failed, or printed no valid credentials")
	}
	access.client = s3.NewFromConfig(settings, func(options *s3.Options) {
		if access.unsigned != nil {
			options.Credentials = aws.AnonymousCredentials{}
		}
		// Other servers than Amazon's seldom have a host name for each bucket.
		options.UsePathStyle = options.BaseEndpoint != nil
		options.Retryer = aws.NopRetryer{} // awaitRetry does that for every kind of source.
		options.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		// The SDK would follow some redirects, and a signed request must not go to another host.
		if built, ok := options.HTTPClient.(*awshttp.BuildableClient); ok {
			options.HTTPClient = &http.Client{
				Transport:     built.GetTransport(),
				CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			}
		}
	})
	access.made, c.s3Access = time.Now(), access
	return access, nil
}

// askS3 makes one request, and repeats it in the bucket's own region if S3 names another.
func (c *Client) askS3(ctx context.Context, bucket string, ask func(context.Context, *s3.Client, func(*s3.Options)) (*http.Response, error)) (*http.Response, error) {
	access, err := c.s3(ctx)
	if err != nil {
		return nil, err
	}
	inRegion := func(options *s3.Options) {
		if region, ok := access.regions.Load(bucket); ok {
			options.Region = region.(string)
		}
	}
	return watch(ctx, "S3", urlStall, "", func(ctx context.Context) (*http.Response, error) {
		response, err := ask(ctx, access.client, inRegion)
		if refused := refusalIn(err); refused != nil && refused.Header.Get("X-Amz-Bucket-Region") != "" {
			access.regions.Store(bucket, refused.Header.Get("X-Amz-Bucket-Region"))
			response, err = ask(ctx, access.client, inRegion)
		}
		if refused := refusalIn(err); refused != nil {
			return nil, finalError{access.explain(refused, err)}
		}
		return response, err
	})
}

// refusalIn returns the response that an error of the SDK stands for, or nil if none refused the request.
func refusalIn(err error) *http.Response {
	failure, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok || failure.Response == nil || failure.Response.Response == nil || failure.Response.StatusCode < http.StatusMultipleChoices {
		return nil
	}
	return failure.Response.Response
}

// explain gives S3's code but not its message, which may repeat a key or a token.
func (a *s3Access) explain(response *http.Response, err error) error {
	reason := http.StatusText(response.StatusCode)
	if coded, ok := errors.AsType[smithy.APIError](err); ok {
		reason = cmp.Or(coded.ErrorCode(), reason)
	}
	answer := fmt.Sprintf("S3 answered %d %.80s", response.StatusCode, reason)
	switch status := response.StatusCode; {
	case status < http.StatusBadRequest:
		return infer.Errorf(infer.Forbidden, "%s, and a signed request follows no redirect; check AWS_REGION and AWS_ENDPOINT_URL", answer)
	case status == http.StatusForbidden && a.unsigned != nil:
		return infer.Errorf(infer.Forbidden, "%s, and this host has no AWS credentials (%v); set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE", answer, a.unsigned)
	case status == http.StatusForbidden:
		return infer.Errorf(infer.Forbidden, "%s; this host's AWS credentials must be valid, and allow s3:GetObject, and s3:ListBucket for a folder", answer)
	case status == http.StatusNotFound:
		return infer.Errorf(infer.NotFound, "%s", answer)
	default:
		return otherRefusal(response, answer)
	}
}

func (c *Client) openS3(o object) opener {
	return func(ctx context.Context, offset int64) (*http.Response, error) {
		input := &s3.GetObjectInput{Bucket: &o.bucket, Key: &o.key}
		if offset > 0 {
			input.Range = aws.String(fmt.Sprintf("bytes=%d-", offset))
		}
		return c.askS3(ctx, o.bucket, func(ctx context.Context, client *s3.Client, inRegion func(*s3.Options)) (*http.Response, error) {
			output, err := client.GetObject(ctx, input, inRegion)
			if err != nil {
				return nil, err
			}
			response := awsmiddleware.GetRawResponse(output.ResultMetadata).(*smithyhttp.Response).Response
			response.Body = output.Body
			return response, nil
		})
	}
}

// resolveS3 takes a key that names no file for a folder, as other servers' storage URIs are written without the last slash.
func (c *Client) resolveS3(ctx context.Context, source string, include []string) ([]spec.HubFile, error) {
	o, err := parseObject(source)
	if err != nil {
		return nil, err
	}
	if o.key != "" && !strings.HasSuffix(o.key, "/") {
		if !validPath(path.Base(o.key)) {
			return nil, infer.Errorf(infer.InvalidInput, "%q cannot be a file's name", path.Base(o.key))
		}
		file, err := c.pin(ctx, spec.HubFile{Path: path.Base(o.key), URL: o.String()}, c.openS3(o))
		if err != nil && !infer.HasCode(err, infer.NotFound) {
			return nil, err
		}
		if err == nil && (file.Size > 0 || !c.isFolder(ctx, o)) {
			return []spec.HubFile{file}, nil
		}
		o.key += "/"
	}
	names, err := c.listS3(ctx, o)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, infer.Errorf(infer.NotFound, "the bucket has no such file or folder")
	}
	names, err = selection{include: include}.filter(names)
	if err != nil {
		return nil, err
	}
	if len(names) > maxObjects {
		return nil, infer.Errorf(infer.TooLarge, "it has %d files, and a folder may bring %d; pick some with `include`", len(names), maxObjects)
	}
	files := make([]spec.HubFile, len(names))
	for i, name := range names {
		if !validPath(name) {
			return nil, infer.Errorf(infer.InvalidInput, "%q is not a path inside the folder; leave it out with `include`", name)
		}
		member := object{o.bucket, o.key + name}
		files[i], err = c.pin(ctx, spec.HubFile{Path: name, URL: member.String()}, c.openS3(member))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return files, nil
}

// isFolder tells an empty file from a folder, which some servers present as one. Credentials that may not list get the file.
func (c *Client) isFolder(ctx context.Context, o object) bool {
	names, _ := c.listS3(ctx, object{o.bucket, o.key + "/"})
	return len(names) > 0
}

// listS3 returns the sorted keys under a prefix, without it.
func (c *Client) listS3(ctx context.Context, prefix object) (names []string, err error) {
	input := &s3.ListObjectsV2Input{Bucket: &prefix.bucket, Prefix: &prefix.key}
	for pages, failures := 0, 0; pages < maxPages; {
		var page *s3.ListObjectsV2Output
		response, err := c.askS3(ctx, prefix.bucket, func(ctx context.Context, client *s3.Client, inRegion func(*s3.Options)) (_ *http.Response, err error) {
			page, err = client.ListObjectsV2(ctx, input, inRegion)
			return &http.Response{Body: http.NoBody}, err // The SDK has read the body.
		})
		if err != nil {
			failures++
			if err := c.awaitRetry(ctx, failures, err); err != nil {
				return nil, err
			}
			continue
		}
		_ = response.Body.Close()
		for _, item := range page.Contents {
			// A key that ends in a slash is how consoles mark a folder.
			if key := aws.ToString(item.Key); !strings.HasSuffix(key, "/") {
				names = append(names, strings.TrimPrefix(key, prefix.key))
			}
		}
		if !aws.ToBool(page.IsTruncated) {
			slices.Sort(names)
			return slices.Compact(names), nil
		}
		pages, failures, input.ContinuationToken = pages+1, 0, page.NextContinuationToken
	}
	return nil, infer.Errorf(infer.TooLarge, "the folder's listing is longer than %d pages; use a longer prefix", maxPages)
}
