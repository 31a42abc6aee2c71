/* Tables with a column of image paths, as people write them. */
#include "data_loading/images.h"

#include "data/manifest.h"

#define OPTS(...) BX_OPTS(dataset_images, __VA_ARGS__)

static void put_images(void) {
    const char *const names[] = {"a.png", "b.png", "c.png", "d.png", "in/e\xcc\x81.png"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) put_image(names[i], 6, 8, 100, i);
}

static bx_dataset *open_table(const char *text, const bx_dataset_images_opts *opts) {
    bx_dataset *all = NULL;
    bx_dataset_open(put_text("table.csv", text), NULL, &all, opts);
    return all;
}

/* The kind and the classes, and then each sample's field 1. */
static const char *reading_of(const char *table, const bx_dataset_images_opts *opts) {
    static const char *const kinds[] = {
        [BX_TARGETS_CLASS] = "class", [BX_TARGETS_LABELS] = "labels", [BX_TARGETS_VALUES] = "values"};
    static char text[512];
    bx_dataset *all = open_table(table, opts);
    if (!all) test_fail("%s", bx_last_error());
    FILE *out = fmemopen(text, sizeof text, "w");
    (void)fputs(kinds[bx_dataset_targets(all)], out);
    for (int64_t i = 0; i < bx_dataset_class_count(all); i++)
        (void)fprintf(out, " <%s>", bx_dataset_class_name(all, i));
    for (int64_t i = 0; i < bx_dataset_count(all); i++) {
        bx_tensor *fields[2];
        assert_ok(bx_dataset_get(all, i, fields));
        (void)fprintf(out, " %c=", *bx_dataset_file(all, i));
        for (int64_t k = 0; k < bx_numel(fields[1]); k++)
            (void)fprintf(out, "%s%g", k ? "," : "", nth_value(fields[1], k));
    }
    (void)fclose(out);
    bx_dataset_free(all);
    return text;
}

TEST(a_table_gives_the_same_classes_however_it_was_saved) {
    put_images();
    const char *const tables[] = {
        "file,kind\na.png,dog\nb.png,hot cat\nc.png,dog\n",
        ("\xef\xbb\xbfSurvey 3;;\r\n\r\nkind;file;\r\n dog ; c.png;\r\n;;\r\n\"hot "
         "cat\";./b.png;\r\ndog;a.png;"),
        "a.png\tdog\nb.png\thot cat\nc.png\tdog\nc.png\tdog\n",
        ",file,kind\n0,a.png,dog\n,file,kind\n1,b.png,hot cat\n2,c.png,dog\n",
        ("\"file\",\"kind\"\n\"1\",\"a.png\",\"dog\"\n\"2\",\"b.png\",\"hot "
         "cat\"\n\"3\",\"c.png\",\"dog\"\n"),
        "file,dog,hot cat\na.png,1,0\nb.png,0,1\nc.png,TRUE,FALSE\n",
    };
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        assert_string_equal(reading_of(tables[i], NULL), "class <dog> <hot cat> a=0 b=1 c=0");
    assert_string_equal(reading_of("file,ok\nin\\\xc3\xa9.png,1.0\na.png,0\n", NULL),
                        "class <0> <1> a=0 i=1");
    const char *const known[] = {"cat", "bird", "Dog"};
    assert_string_equal(reading_of("f,k\na.png,dog\nb.png,cat\n", OPTS(.classes = known, .class_count = 3)),
                        "class <cat> <bird> <Dog> a=2 b=0");
}

TEST(a_table_gives_several_labels_in_any_usual_way) {
    put_images();
    const char *const tables[] = {
        "file,cat,dog\na.png,1,1.000E+00\nb.png,1,0\nc.png,0,1\nd.png,0,0\n",
        "file,tags\na.png,dog;cat\nb.png,cat\nc.png,dog\nd.png,\n",
        "file,tags\na.png,cat dog\nb.png,cat\nc.png,dog\nd.png,\n",
        "file,tags\na.png,\"cat, dog\"\nb.png,cat\nc.png,dog\nd.png\n",
        "file,tags\na.png,\"['cat', 'dog']\"\nb.png,['cat']\nc.png,['dog']\nd.png,[]\n",
    };
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        assert_string_equal(reading_of(tables[i], OPTS(.targets = i % 2 ? BX_TARGETS_CLASS : 0)),
                            "labels <cat> <dog> a=1,1 b=1,0 c=0,1 d=0,0");
    assert_string_equal(reading_of("f,t\na.png,x\na.png,y\nb.png,y\nb.png,z\n", NULL),
                        "labels <x> <y> <z> a=1,1,0 b=0,1,1");
    const char *graded = "f,t\na.png,good\nb.png,very good\nc.png,bad\nd.png,very bad\n";
    assert_none(open_table(graded, NULL), BX_ERROR_FORMAT, "several labels", "`label_separator`");
    assert_string_equal(reading_of(graded, OPTS(.label_separator = "")),
                        "class <bad> <good> <very bad> <very good> a=1 b=3 c=0 d=2");
}

TEST(a_table_gives_values_in_its_own_units) {
    put_images();
    const char *const expected = "values <mass> <length> a=1.5,-2000 b=3,4";
    assert_string_equal(reading_of("file,mass,length\na.png,1.5,-2e3\nb.png,3,4\n", NULL), expected);
    assert_string_equal(reading_of("mass;file;length\n1,5;a.png;-2.000\n3;b.png;4\n", NULL), expected);
    const char *noted = "id,length,note,file,mass\n7,-2000,ok,a.png,1.5\n8,4,3,b.png,3\n", *const names[] = {
                                                                                               "mass",
                                                                                               "length"};
    assert_none(open_table(noted, NULL), BX_ERROR_FORMAT, "line 2", "\"note\"", "`columns`");
    assert_string_equal(reading_of(noted, OPTS(.columns = names, .column_count = 2)), expected);
    assert_string_equal(reading_of(noted, OPTS(.classes = names, .class_count = 2)), expected);

    const char *whole = "file,n\na.png,10\nb.png,2\nc.png,10\nd.png,2\n";
    assert_none(open_table(whole, NULL), BX_ERROR_FORMAT, "classes or values", "`targets`");
    assert_string_equal(reading_of(whole, OPTS(.targets = BX_TARGETS_CLASS)),
                        "class <2> <10> a=1 b=0 c=1 d=0");
    assert_string_equal(reading_of(whole, OPTS(.targets = BX_TARGETS_VALUES)),
                        "values <n> a=10 b=2 c=10 d=2");

    const char *with_units = "file,n\na.png,1.5 mm\nb.png,2mm\nc.png,-3 mm\nd.png,4 mm\n";
    assert_none(open_table(with_units, NULL), BX_ERROR_FORMAT, "\"1.5 mm\"", "with a unit", "`targets`");
    assert_string_equal(reading_of("file,n\na.png,10x\nb.png,40x\nc.png,10x\nd.png,40x\n", NULL),
                        "class <10x> <40x> a=0 b=1 c=0 d=1");
}

TEST(a_fault_in_a_table_names_its_place_and_its_cause) {
    put_images();
    put_text("broken.png", "\x89PNG\r\n\x1a\n");
    assert_none(open_table("f,v\na.png,1.5\ngone.png,2\n", NULL), BX_ERROR_FILE, "table.csv", "line 3",
                "gone.png");
    assert_none(open_table("f,v\n,1.5\na.png,2\n", NULL), BX_ERROR_FILE, "line 2");
    assert_none(open_table("f,v\na.png,1.5\nbroken.png,2\n", NULL), BX_ERROR_FORMAT, "broken.png",
                "cut short");
    assert_none(open_table("f,v\na.png,1.5\nb.png,\n", NULL), BX_ERROR_FORMAT, "line 3", "missing");
    assert_none(open_table("f,v\na.png,1.5\nb.png,2\nc.png,<0.1\n", NULL), BX_ERROR_FORMAT, "line 4",
                "not a number");
    assert_none(open_table("f,v\na.png,1,5\n", NULL), BX_ERROR_FORMAT, "line 2", "3 cells");
    assert_none(open_table("f;v\na.png;1,234\n", NULL), BX_ERROR_FORMAT, "decimals or thousands");
    assert_none(open_table("f,k\na.png,x\nb.png,\n", NULL), BX_ERROR_FORMAT, "line 3", "missing");
    assert_none(open_table("f,k\na.png,x\nb.png,y\na.png,y\n", NULL), BX_ERROR_FORMAT, "lines 2 and 4",
                "a.png");
    assert_none(open_table("f,k\na.png,dog\nb.png,dog.\n", NULL), BX_ERROR_FORMAT, "nearly");
    assert_none(open_table("x,y\n1,2\n", NULL), BX_ERROR_FORMAT, "no column names image files");
    const char *const names[] = {"cat"};
    assert_none(open_table("f,k\na.png,dog\n", OPTS(.columns = names, .column_count = 1)), BX_ERROR_ARGUMENT,
                "\"cat\"", "\"f\", \"k\"");
    assert_none(open_table("f,k\na.png,dog\n", OPTS(.classes = names, .class_count = 1)), BX_ERROR_FORMAT,
                "a.png", "\"dog\"");
}

TEST(a_column_may_say_which_rows_are_held_out) {
    put_images();
    put_text("table.csv", "file,set,v\na.png,train,.5\nb.png,val,1\nc.png,train,2\nd.png,test,3\n");
    bx_dataset *training, *held_out;
    assert_ok(bx_dataset_open(test_temporary_path(""), &training, &held_out, NULL));
    assert_int_equal(bx_dataset_count(training), 2);
    assert_int_equal(bx_dataset_count(held_out), 1);
    assert_true(bx_dataset_values(training, 1)[0] == 2 && bx_dataset_values(held_out, 0)[0] == 1);
    bx_dataset_free(training), bx_dataset_free(held_out);
}

TEST(a_resumed_run_can_tell_that_a_value_changed) {
    put_images();
    bx_dataset *before = open_table("f,v\na.png,1.5\nb.png,2\n", NULL),
               *after = open_table("f,v\nb.png,2.5\na.png,1.5\n", NULL);
    bxi_sample_changes changes = {0};
    char text[256];
    assert_ok(bxi_match_samples(&after, bxi_list_samples(before), &changes));
    assert_true(bxi_describe_changes(&changes, after, text, sizeof text));
    assert_string_equal(text, "among the samples, 1 changed their targets, such as b.png");
    bx_dataset_free(before), bx_dataset_free(after);
}
