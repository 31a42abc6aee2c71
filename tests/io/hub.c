#include "io/fetching.h"

#include "base/object.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

TEST(a_download_fills_the_standard_cache_and_is_made_once) {
    mock_hub hub = {0};
    start_hub(&hub);
    assert_fetched(fetch(NULL));
    assert_string_equal(fetched_path, test_temporary_path(SNAPSHOT "w.bin"));
    assert_string_equal(file_contents(test_temporary_path(FOLDER "refs/main"), NULL), MOCK_COMMIT);
    char target[200] = "";
    require(readlink(fetched_path, target, sizeof target - 1) > 0);
    assert_string_equal(target, "../../blobs/" MOCK_SHA256);
    assert_int_equal(count_entries(test_temporary_path(FOLDER "blobs")), 1);
    require(asked(&hub, 1, "GET /owner/net/resolve/main/w.bin ") && !asked(&hub, 1, "Authorization"));

    assert_fetched(fetch(NULL));
    assert_fetched(fetch(QUICK(.revision = MOCK_COMMIT)));
    assert_int_equal(hub.count, 2);
    assert_error(bx_hub_fetch("owner/net", "w.bin", fetched_path, 10, NULL), BX_ERROR_ARGUMENT, "not 10");
    mock_hub_stop(&hub);
}

TEST(small_files_folders_and_other_revisions) {
    mock_hub hub = {{{.headers = COMMIT_HEADER "etag: W/\"" MOCK_GIT_SHA1 "\"\r\n"}}};
    start_hub(&hub);
    assert_fetched(bx_hub_fetch("owner/net", "a b/c.json", fetched_path, sizeof fetched_path,
                                QUICK(.revision = "refs/pr/1")));
    require(asked(&hub, 0, "HEAD /owner/net/resolve/refs%2Fpr%2F1/a%20b/c.json "));
    assert_string_equal(fetched_path, test_temporary_path(SNAPSHOT "a b/c.json"));
    assert_string_equal(file_contents(test_temporary_path(FOLDER "refs/refs/pr/1"), NULL), MOCK_COMMIT);
    mock_hub_stop(&hub);
}

TEST(the_cache_is_where_the_environment_says) {
    mock_hub hub = {0};
    start_hub(&hub);
    const char *const settings[][3] = {
        {"HOME", "h", "h/.cache/huggingface/hub/models--"},
        {"XDG_CACHE_HOME", "x", "x/huggingface/hub/models--"},
        {"HF_HOME", "f", "f/hub/models--"},
        {"HF_HUB_CACHE", "c", "c/models--"},
    };
    test_set_environment("HF_HOME", NULL);
    test_set_environment("XDG_CACHE_HOME", NULL);
    for (size_t i = 0; i < BXI_COUNT(settings); i++) {
        test_set_environment(settings[i][0], test_temporary_path(settings[i][1]));
        assert_fetched(fetch(NULL));
        assert_ptr_equal(strstr(fetched_path, test_temporary_path(settings[i][2])), fetched_path);
    }
    mock_hub_stop(&hub);
}

TEST(offline_uses_only_the_cache) {
    mock_hub hub = {0};
    start_hub(&hub);
    test_set_environment("HF_HUB_OFFLINE", "1");
    assert_error(fetch(NULL), BX_ERROR_NETWORK, "w.bin of owner/net", "HF_HUB_OFFLINE");
    assert_int_equal(hub.count, 0);
    test_set_environment("HF_HUB_OFFLINE", "0");
    assert_fetched(fetch(NULL));
    test_set_environment("HF_HUB_OFFLINE", "TRUE");
    assert_fetched(fetch(QUICK(.refresh = true)));
    assert_int_equal(hub.count, 2);
    mock_hub_stop(&hub);
}

TEST(an_unreachable_hub_is_reported_without_retrying) {
    mock_hub hub = {0};
    mock_hub_bind(&hub);
    point_at(&hub);
    assert_error(fetch(BX_OPTS(hub, .retry_seconds = 1000)), BX_ERROR_NETWORK, "cannot download w.bin",
                 hub.url);
    (void)close(hub.socket);
}

TEST(a_proxy_carries_the_requests) {
    mock_hub hub = {0}, proxy = {0};
    start_hub(&hub);
    mock_hub_start(&proxy);
    test_set_environment("http_proxy", proxy.url);
    assert_fetched(fetch(NULL));
    require(hub.count == 0 && asked(&proxy, 1, hub.url));
    test_set_environment("no_proxy", "127.0.0.1");
    assert_fetched(fetch(QUICK(.refresh = true)));
    require(hub.count == 1 && proxy.count == 2);
    mock_hub_stop(&hub);
    mock_hub_stop(&proxy);
}

TEST(refusals_are_not_retried) {
    mock_hub hub = {{{404}, {401}, {0}, {403}}};
    start_hub(&hub);
    assert_error(fetch(NULL), BX_ERROR_NETWORK, "w.bin of owner/net", "no such", "404");
    assert_error(fetch(NULL), BX_ERROR_NETWORK, "HF_TOKEN", "401");
    assert_error(fetch(NULL), BX_ERROR_NETWORK, "403");
    assert_int_equal(hub.count, 4);
    assert_not_cached();
    mock_hub_stop(&hub);
}

TEST(server_faults_are_retried_a_few_times) {
    mock_hub hub = {{{500}, {500}, {500}, {429}, {503}, {0}, {502}, {429}}};
    start_hub(&hub);
    assert_error(fetch(QUICK(.attempts = 3)), BX_ERROR_NETWORK, "HTTP 500");
    assert_int_equal(hub.count, 3);
    assert_fetched(fetch(QUICK(.attempts = 3)));
    assert_int_equal(hub.count, 9);
    mock_hub_stop(&hub);
}

static void keep_note(bx_log_level level, const char *message, void *context) {
    if (level == BX_LOG_WARNING) (void)snprintf(context, 200, "%s", message);
}

static bool until_a_note(const char *file, uint64_t done, uint64_t total, void *context) {
    (void)file, (void)done, (void)total;
    return !*(const char *)context;
}

static double wait_after(const char *header) {
    mock_hub hub = {{{429, header}}};
    char note[200] = "";
    start_hub(&hub);
    bx_set_log_callback(keep_note, note);
    assert_error(fetch(QUICK(.progress = until_a_note, .context = note)), BX_ERROR_CANCELED, "w.bin");
    bx_set_log_callback(NULL, NULL);
    mock_hub_stop(&hub);
    require(strstr(note, "again in "));
    return strtod(strstr(note, "again in ") + strlen("again in "), NULL);
}

TEST(the_wait_that_a_server_asks_for_is_heeded_and_can_be_cancelled) {
    require(wait_after("Retry-After: 42\r\n") == 42);
    require(wait_after("RateLimit: \"resolvers\";r=0;t=255\r\n") == 255);
    require(wait_after("Retry-After: 9999\r\n") == 300);
    char dated[64];
    struct tm parts;
    time_t later = time(NULL) + 100;
    require(strftime(dated, sizeof dated, "Retry-After: %a, %d %b %Y %T GMT\r\n", gmtime_r(&later, &parts)));
    assert_in_range(wait_after(dated), 80, 100);
}

TEST(a_cut_transfer_resumes_as_long_as_it_advances) {
    mock_hub hub = {
        {{0}, {.cut_after = 1000}, {.cut_after = 2000}, {.cut_after = 4000}, {.cut_after = 8000}}};
    start_hub(&hub);
    assert_fetched(fetch(QUICK(.attempts = 2)));
    require(asked(&hub, 2, "bytes=1000-") && asked(&hub, 5, "bytes=15000-"));
    mock_hub_stop(&hub);
}

TEST(a_cut_off_download_is_never_taken_for_the_file_and_resumes_later) {
    mock_hub hub = {{{0}, {.cut_after = 5000}, {500}, {0}, {.ignores_range = true}}};
    start_hub(&hub);
    assert_error(fetch(QUICK(.attempts = 1)), BX_ERROR_NETWORK, "cannot download");
    assert_not_cached();
    assert_fetched(fetch(NULL));
    require(asked(&hub, 4, "bytes=5000-") && hub.count == 5);
    mock_hub_stop(&hub);
}

TEST(a_silent_server_is_given_up_on) {
    mock_hub hub = {{{.stalls = true}, {0}, {.stalls = true, .cut_after = 3000}}};
    start_hub(&hub);
    assert_error(fetch(QUICK(.attempts = 1, .stall_seconds = 0.05)), BX_ERROR_NETWORK, "nothing arrived");
    test_set_environment("HF_HUB_DOWNLOAD_TIMEOUT", "1");
    assert_fetched(fetch(NULL));
    require(asked(&hub, 3, "bytes=3000-"));
    mock_hub_stop(&hub);
}

static bool note_progress(const char *file, uint64_t done, uint64_t total, void *context) {
    uint64_t *seen = context;
    require(!strcmp(file, "w.bin") && done <= total && (total == 0 || total == MOCK_SIZE));
    seen[0] = done;
    return done < seen[1];
}

TEST(progress_is_reported_and_can_cancel) {
    mock_hub hub = {{{0}, {.stalls = true, .cut_after = 7000}}};
    uint64_t seen[] = {0, 7000};
    start_hub(&hub);
    assert_error(fetch(QUICK(.progress = note_progress, .context = seen)), BX_ERROR_CANCELED, "cancelled");
    assert_not_cached();
    seen[1] = UINT64_MAX;
    assert_fetched(fetch(QUICK(.progress = note_progress, .context = seen)));
    require(seen[0] == MOCK_SIZE && asked(&hub, 3, "bytes=7000-"));
    mock_hub_stop(&hub);
}

TEST(wrong_bytes_fail_the_checksum) {
    mock_hub hub = {{{0}, {.corrupt = true}, {.corrupt = true}}};
    start_hub(&hub);
    assert_error(fetch(NULL), BX_ERROR_NETWORK, "hash");
    assert_not_cached();
    (void)put_text(BLOB ".incomplete", "left by a damaged try");
    assert_fetched(fetch(NULL));
    require(asked(&hub, 4, "bytes=21-") && !asked(&hub, 5, "Range"));
    (void)put_text(BLOB, "damaged on disk");
    assert_fetched(fetch(QUICK(.refresh = true)));
    mock_hub_stop(&hub);
}

TEST(names_stay_inside_the_cache) {
    mock_hub hub = {{{.headers = "Content-Type: text/html\r\n"},
                     {.headers = COMMIT_HEADER "ETag: \"../../x\"\r\n"},
                     {.headers = "X-Repo-Commit: ../..\r\nETag: \"" MOCK_SHA256 "\"\r\n"}}};
    start_hub(&hub);
    for (int i = 0; i < 3; i++) assert_error(fetch(NULL), BX_ERROR_NETWORK, "did not come from a hub");
    const char *const names[][2] = {
        {"../net", "w"}, {"a/b/c", "w"}, {"a/b", "../w"}, {"a/b", "/w"}, {"a/b", ""}};
    for (size_t i = 0; i < BXI_COUNT(names); i++)
        assert_error(bx_hub_fetch(names[i][0], names[i][1], fetched_path, sizeof fetched_path, NULL),
                     BX_ERROR_ARGUMENT, "name");
    assert_error(fetch(QUICK(.revision = "..")), BX_ERROR_ARGUMENT, "revision");
    assert_int_equal(hub.count, 3);
    assert_int_equal(count_entries(test_temporary_path(".")), 0);
    mock_hub_stop(&hub);
}

TEST(a_token_follows_redirects_only_within_the_hub) {
    mock_hub store = {{{.headers = ""}, {.headers = ""}}};
    mock_hub_start(&store);
    mock_hub hub = {{{.location = "/renamed", .headers = ""},
                     {.location = store.url, .headers = LINKED_HEADERS},
                     {.location = "/renamed"},
                     {.location = store.url}}};
    char disguised[100];
    mock_hub_bind(&hub);
    (void)snprintf(disguised, sizeof disguised, "%s@%.30s/w.bin", hub.url, store.url + strlen("http://"));
    hub.script[4] =
        (mock_answer){.location = disguised, .headers = COMMIT_HEADER "X-Linked-Etag: " MOCK_SHA256 "\r\n"};
    start_hub(&hub);
    (void)put_text("home/token", "secret\n");
    assert_fetched(fetch(NULL));
    test_set_environment("HF_TOKEN", "other");
    assert_fetched(fetch(QUICK(.refresh = true)));
    for (int i = 0; i < 4; i++) require(asked(&hub, i, "Authorization: Bearer secret\r\n"));
    require(asked(&hub, 3, "GET /renamed ") && asked(&hub, 4, "Bearer other\r\n"));
    require(!asked(&store, 0, "Authorization") && !asked(&store, 1, "Bearer"));
    mock_hub_stop(&hub);
    mock_hub_stop(&store);
}

TEST(a_download_that_resumes_at_another_host_takes_no_token_there) {
    mock_hub store = {{{.cut_after = 1000}, {500}}};
    mock_hub_start(&store);
    mock_hub hub = {{{0}, {.location = store.url}, {.location = store.url}, {.location = store.url}}};
    start_hub(&hub);
    assert_fetched(fetch(QUICK(.token = "secret")));
    require(store.count == 3 && asked(&store, 2, "bytes=1000-"));
    for (int i = 0; i < 3; i++) require(asked(&hub, i + 1, "secret") && !asked(&store, i, "secret"));
    mock_hub_stop(&hub);
    mock_hub_stop(&store);
}

TEST(a_rejected_token_is_left_out_and_named) {
    mock_hub hub = {{{401}, {0}, {0}, {401}, {401}}};
    start_hub(&hub);
    (void)put_text("home/token", "\n expired\r\n");
    assert_fetched(fetch(NULL));
    require(asked(&hub, 0, "Bearer expired\r\n") && !asked(&hub, 1, "Bearer") && !asked(&hub, 2, "Bearer"));
    test_set_environment("HUGGING_FACE_HUB_TOKEN", " older ");
    assert_error(fetch(QUICK(.refresh = true)), BX_ERROR_NETWORK, "token was rejected", "401");
    require(hub.count == 5 && asked(&hub, 3, "Bearer older\r\n"));
    mock_hub_stop(&hub);
}

TEST(variables_are_read_as_huggingface_hub_reads_them) {
    mock_hub hub = {0};
    start_hub(&hub);
    test_set_environment("TRANSFORMERS_OFFLINE", "ON");
    assert_error(fetch(NULL), BX_ERROR_NETWORK, "TRANSFORMERS_OFFLINE forbids");
    test_set_environment("HF_HUB_OFFLINE", "0");
    test_set_environment("PLACE", test_temporary_path("place"));
    test_set_environment("HF_HUB_CACHE", "${PLACE}/$NOT_SET");
    assert_fetched(fetch(NULL));
    assert_non_null(strstr(fetched_path, "place/$NOT_SET/models--"));
    mock_hub_stop(&hub);
}

TEST(a_saved_token_can_be_kept_back) {
    mock_hub hub = {0};
    start_hub(&hub);
    (void)put_text("home/token", "secret");
    test_set_environment("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
    assert_fetched(fetch(NULL));
    assert_fetched(fetch(QUICK(.refresh = true, .token = "given")));
    require(!asked(&hub, 0, "Authorization") && asked(&hub, 2, "Bearer given"));
    mock_hub_stop(&hub);
}

TEST(redirects_must_end_and_stay_on_the_web) {
    char local[BX_MAX_PATH];
    (void)snprintf(local, sizeof local, "file://%s", put_text("local", "a"));
    mock_hub hub = {{{.location = local}}};
    for (int i = 1; i < MOCK_MOST_REQUESTS; i++) hub.script[i].location = "/again";
    start_hub(&hub);
    assert_error(fetch(NULL), BX_ERROR_NETWORK, "not https");
    assert_error(fetch(NULL), BX_ERROR_NETWORK, "without end");
    mock_hub_stop(&hub);
}
