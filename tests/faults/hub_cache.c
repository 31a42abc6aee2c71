/* The hub's cache when it is shared, read-only, damaged or full. */
#include "base/file.h"
#include "base/object.h"
#include "faults/file_system.h"
#include "io/fetching.h"
#include "nn/modules.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fetches_whole_file(void) {
    struct stat about;
    return fetch(NULL) == BX_OK && stat(fetched_path, &about) == 0 && about.st_size == MOCK_SIZE;
}

TEST(two_processes_share_one_download) {
    test_needs("CURL");
    test_needs("NETTLE");
    mock_hub hub = {{{.delay_ms = 100}, {.delay_ms = 100}, {.delay_ms = 100}}};
    mock_hub_bind(&hub);
    point_at(&hub);
    /* Forking before the server's thread starts leaves no lock held in a child. */
    require(listen(hub.socket, 2) == 0);
    pid_t first = in_a_child(fetches_whole_file), second = in_a_child(fetches_whole_file);
    mock_hub_start(&hub);
    require(succeeded(first) && succeeded(second));
    int downloads = 0;
    for (int i = 0; i < hub.count; i++) downloads += asked(&hub, i, "GET");
    assert_int_equal(downloads, 1);
    assert_fetched(fetch(NULL));
    mock_hub_stop(&hub);
}

static bool reads_but_cannot_add(void) {
    return become_an_ordinary_user() && fetches_whole_file() &&
           bx_hub_fetch("owner/new", "w.bin", fetched_path, sizeof fetched_path, NULL) == BX_ERROR_FILE &&
           strstr(bx_last_error(), "Permission denied") && strstr(bx_last_error(), "HF_HOME");
}

TEST(a_read_only_cache_serves_what_it_has) {
    mock_hub hub = {0};
    mode_t usual = umask(022);
    start_hub(&hub);
    assert_fetched(fetch(NULL));
    (void)umask(usual);
    const char *const folders[] = {".", "home/hub", "home/hub/.locks", FOLDER, FOLDER "refs", FOLDER "blobs"};
    for (size_t i = 0; i < BXI_COUNT(folders); i++)
        require(chmod(test_temporary_path(folders[i]), 0555) == 0);
    bool passed = succeeded(in_a_child(reads_but_cannot_add));
    for (size_t i = 0; i < BXI_COUNT(folders); i++)
        require(chmod(test_temporary_path(folders[i]), 0755) == 0);
    require(passed);
    mock_hub_stop(&hub);
}

TEST(a_file_system_without_locks_still_serves) {
    mock_hub hub = {{{0}, {.cut_after = 1000}, {404}}};
    start_hub(&hub);
    refuse_locks(true);
    assert_error(fetch(NULL), BX_ERROR_NETWORK, "404");
    assert_int_equal(count_entries(test_temporary_path(FOLDER "blobs")), 0);
    assert_fetched(fetch(NULL));
    refuse_locks(false);
    assert_int_equal(count_entries(test_temporary_path(FOLDER "blobs")), 1);
    mock_hub_stop(&hub);
}

TEST(a_download_that_fills_the_disk_leaves_nothing) {
    mock_hub hub = {0};
    start_hub(&hub);
    limit_file_size(MOCK_SIZE / 2);
    bx_status status = fetch(NULL);
    lift_disk_faults();
    assert_error(status, BX_ERROR_FILE, "too large", "HF_HOME");
    assert_int_equal(count_entries(test_temporary_path(FOLDER "blobs")), 0);

    /* The blob is synced, and then the name of its commit. */
    for (int allowed = 0; allowed < 2; allowed++) {
        fill_disk_after(allowed);
        status = fetch(NULL);
        lift_disk_faults();
        assert_error(status, BX_ERROR_FILE, "No space");
        assert_int_equal(count_entries(test_temporary_path(FOLDER "blobs")), allowed);
    }
    assert_int_equal(count_entries(test_temporary_path(FOLDER "refs")), 0);
    assert_fetched(fetch(NULL));
    mock_hub_stop(&hub);
}

TEST(damaged_references_and_links_are_replaced) {
    mock_hub hub = {0};
    start_hub(&hub);
    assert_fetched(fetch(NULL));
    const char *const references[] = {"", "../..", "ffffffffffffffffffffffffffffffffffffffff"};
    for (size_t i = 0; i < BXI_COUNT(references); i++) {
        (void)put_text(FOLDER "refs/main", references[i]);
        assert_fetched(fetch(NULL));
        assert_string_equal(file_contents(test_temporary_path(FOLDER "refs/main"), NULL), MOCK_COMMIT);
    }
    require(unlink(test_temporary_path(BLOB)) == 0);
    assert_fetched(fetch(NULL));
    mock_hub_stop(&hub);
}

#define RESNET "home/hub/models--timm--resnet18.a1_in1k/"
#define CONFIG_TEXT "{\"architecture\": \"resnet18\", \"num_classes\": 3}"
#define CONFIG_HEADERS                                                                                       \
    COMMIT_HEADER "ETag: \"86992c2bae466ef517094a9d86326f5c145dc388f970f8a14cdd961519abd493\"\r\n"

TEST(a_model_file_that_was_damaged_in_the_cache_is_downloaded_again) {
    test_needs("CURL");
    test_needs("NETTLE");
    const mock_answer config = {
        .headers = CONFIG_HEADERS, .body = CONFIG_TEXT, .body_size = strlen(CONFIG_TEXT)};
    mock_hub hub = {{config, config}};
    start_hub(&hub);
    (void)put_text(RESNET "refs/main", MOCK_COMMIT);
    const char *cut_short = put_text(RESNET "snapshots/" MOCK_COMMIT "/config.json", "{\"archi");
    const char *weights = put_text(RESNET "snapshots/" MOCK_COMMIT "/model.safetensors", "");
    assert_unbuilt(bx_model_load("resnet18", BX_OPTS(model, .hub = QUICK(.offline = true))), BX_ERROR_FORMAT,
                   cut_short);

    /* The mock's million letters are no more a model than the empty file was. */
    assert_unbuilt(bx_model_load("resnet18", NULL), BX_ERROR_FORMAT, weights);
    assert_string_equal(file_contents(cut_short, NULL), CONFIG_TEXT);
    assert_int_equal(strlen(file_contents(weights, NULL)), MOCK_SIZE);
    assert_int_equal(hub.count, 4);
    mock_hub_stop(&hub);
}
