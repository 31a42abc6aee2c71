#include "io/fetching.h"

#include "base/object.h"

#include <unistd.h>

char fetched_path[BX_MAX_PATH];

void point_at(const mock_hub *hub) {
    test_needs("CURL");
    static const char *const names[] = {"HF_HUB_CACHE",
                                        "HUGGINGFACE_HUB_CACHE",
                                        "HF_HUB_OFFLINE",
                                        "HF_HUB_DOWNLOAD_TIMEOUT",
                                        "HF_TOKEN",
                                        "HF_HUB_DISABLE_IMPLICIT_TOKEN",
                                        "HF_TOKEN_PATH",
                                        "http_proxy",
                                        "all_proxy",
                                        "ALL_PROXY",
                                        "no_proxy",
                                        "NO_PROXY",
                                        "TRANSFORMERS_OFFLINE",
                                        "HUGGING_FACE_HUB_TOKEN"};
    for (size_t i = 0; i < BXI_COUNT(names); i++) test_set_environment(names[i], NULL);
    test_set_environment("HF_HOME", test_temporary_path("home"));
    test_set_environment("HF_ENDPOINT", hub->url);
}

void start_hub(mock_hub *hub) {
    test_needs("CURL");
    mock_hub_start(hub);
    point_at(hub);
}

bx_status fetch(const bx_hub_opts *opts) {
    return bx_hub_fetch("owner/net", "w.bin", fetched_path, sizeof fetched_path, opts ? opts : QUICK());
}

void assert_fetched(bx_status status) {
    assert_ok(status);
    size_t size = 0;
    assert_int_equal(strspn(file_contents(fetched_path, &size), "a"), MOCK_SIZE);
    assert_int_equal(size, MOCK_SIZE);
}

void assert_not_cached(void) {
    assert_int_not_equal(access(test_temporary_path(BLOB), F_OK), 0);
    assert_error(fetch(QUICK(.offline = true)), BX_ERROR_NETWORK, "not in the cache");
    assert_string_equal(fetched_path, "");
}

bool asked(const mock_hub *hub, int request, const char *text) {
    require(request < hub->count);
    return strstr(hub->requests[request], text) != NULL;
}
