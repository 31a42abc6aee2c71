#include "io/files.h"

#include "base/object.h"

#include <float.h>
#include <locale.h>
#include <math.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

static bx_tensor *read_csv(const char *text, const bx_csv_opts *opts) {
    return bx_read_csv(put_text("table.csv", text), NULL, opts);
}

static void assert_the_table(const char *path, const char *text) {
    bx_strings *names = NULL;
    bx_tensor *table = bx_read_csv(path, &names, NULL);
    if (bx_strings_count(names) != 2 || strcmp(bx_strings_at(names, 0), "a") != 0)
        test_fail("%zu names in %s: %s", bx_strings_count(names), text, bx_error_of(table));
    bx_strings_free(names);
    assert_holds(table, BX_F64, BX_SHAPE(2, 2), 1.5, -2, 3000, 0.25);
}

TEST(one_table_as_people_save_it) {
    static const char *const forms[] = {
        "a,b\n1.5,-2\n3000,0.25\n",
        "\357\273\277a,b\r\n1.5,-2\r\n3e3,.25",
        "a,b\r1.5,-2\r+3000.,2.5E-1\r",
        "a;b\n1,5;-2\n3000;0,25\n",
        "a;b\n1,5;-2\n3.000,0;0,25\n",
        "a\tb\n1,5\t-2\n3 000\t0,25\n",
        "a|b\n1.5|−2\n3'000|0.25\n",
        "a,b\n１．５,－２\n３０００,0.２5\n",
        "a   b\n 1.5  -2\n3000 \t0.25 \n",
        "\"a\",\"b \"\"x\"\",\ny\"\n\"1.5\",\"-2\"\n\"3,000\",\"0.25\"\n",
        "a,b\n\"1,5\",-2\n3000,\"0,25\"\n",
        "a , b\n 1.5 , -2 \n3000 , 0.25\n",
        "Survey of 2024\n\na,b\n\n1.5,-2\n,\n3000,0.25\n\n\n",
        "Survey,,\n,,\n,a,b,\n,1.5,-2,\n,3000,0.25,\n",
        "sep=;\na;b\n1.5;-2\n3000;0.25\n",
        "# a,b\n1.5,-2\n3000,0.25\n",
        "Survey, second part\na,b\n1.5,-2\n3000,0.25\n",
        "\"Best\" of 5\" disks\nOperator,Ann\n\na,b\n1.5,-2\n3000,0.25\n",
        ",a,b\n0,1.5,-2\n1,3000,0.25\n",
        "Unnamed: 0,a,b\n17,1.5,-2\n4,3000,0.25\n",
        ",Unnamed: 0,a,b\n0,0,1.5,-2\n1,1,3000,0.25\n",
        ";a;b\n2024-01-01;1,5;-2\n2024-01-02;3000;0,25\n",
        "\"\",\"a\",\"b\"\n\"1\",1.5,-2\n\"2\",3000,0.25\n",
        "\"a\" \"b\"\n\"1\" 1.5 -2\n\"2\" 3000 0.25\n",
    };
    for (size_t i = 0; i < BXI_COUNT(forms); i++) assert_the_table(put_text("table.csv", forms[i]), forms[i]);
    char wide[100] = "\xff\xfe";
    for (size_t i = 0; forms[0][i]; i++) wide[2 + 2 * i] = forms[0][i];
    assert_the_table(put_file("table.csv", wide, 2 + 2 * strlen(forms[0])), "UTF-16");
}

TEST(headers_columns_and_special_values) {
    assert_holds(read_csv("1,2\n3,4\n", NULL), BX_F64, BX_SHAPE(2, 2), 1, 2, 3, 4);
    assert_holds(read_csv("1,2\n3,4\n", BX_OPTS(csv, .header = BX_CSV_HEADER_PRESENT)), BX_F64,
                 BX_SHAPE(1, 2), 3, 4);
    assert_holds(read_csv("1 500\t2\n3 000\t4\n", NULL), BX_F64, BX_SHAPE(2, 2), 1500, 2, 3000, 4);
    assert_holds(read_csv("x\n1\n2.5\n", NULL), BX_F64, BX_SHAPE(2, 1), 1, 2.5);
    assert_holds(read_csv("x\n1,5\n2\n", BX_OPTS(csv, .decimal_mark = ',')), BX_F64, BX_SHAPE(2, 1), 1.5, 2);
    assert_holds(read_csv("nan,-inf,Infinity\n", NULL), BX_F64, BX_SHAPE(1, 3), NAN, -INFINITY, INFINITY);
    assert_holds(read_csv("a,b\n1,\nNA,4\n", BX_OPTS(csv, .allow_missing = true)), BX_F64, BX_SHAPE(2, 2), 1,
                 NAN, NAN, 4);
}

TEST(faults_name_line_column_and_cause) {
    static const char *const cases[][3] = {
        {"a,b\n1,2\n3,x\n", "line 3, column 2", "\"x\" is not a number"},
        {"a,b\n1,x\n3,4\n", "line 2, column 2", "\"x\" is not a number"},
        {"1,x\n3,4\n", "line 1, column 2", "\"x\" is not a number"},
        {"a,b\r\n\r\n1,\r\n3,4\r\n", "line 3, column 2", "missing"},
        {"a,b\n1,2\n3\n", "line 3, column 2", "1 cells"},
        {"a,b\n1,2\n3,4,5\n", "line 3, column 3", "3 cells"},
        {"a,b\n1,2\n3,45%\n", "line 3, column 2", "45%"},
        {"a,b\n1,2\n3,(4.5)\n", "line 3, column 2", "minus sign in front"},
        {"a,b\n1,2.5-\n3,4.5-\n", "line 2, column 2", "minus sign in front"},
        {"a,b\n1,¥200\n3,¥450\n", "line 2, column 2", "is not a number"},
        {"a,b\ncm,kg\n1,2\n", "line 2, column 1", "row of units"},
        {"id,x\n９００７１９９２５４７４０９９３,1\n", "line 2, column 1", "more digits than f64"},
        {"a,b\n1,2\n3,1e999\n", "line 3, column 2", "1e999"},
        {"a,b\n1,2\nTotal,2\n", "line 3, column 1", "Total"},
        {"a;b\n1,5;2.5\n", "line 2, column 2", "another decimal mark"},
        {"a;b\n1,234;2\n", "line 2, column 1", "decimals or thousands"},
        {"x\n1,5\n2,5\n", "line 2, column 1", "one number or two"},
        {"a,b\nx,y\n1,2\n", "line 2, column 1", "\"x\" is not a number"},
        {"a,b\n<0.1,<0.1\n<0.1,<0.1\n1,2\n", "line 2, column 1", "\"<0.1\" is not a number"},
        {"Lead\n\na;b\n\nn.d.;> 5\n1;2\n", "line 5, column 1", "n.d."},
        {"a,b\nlow,high\nlow,low\n1,2\n", "line 2, column 1", "low"},
        {"a\n<0.1\n1\n", "line 2, column 1", "<0.1"},
        {"<0.1,<0.2\n1,2\n", "line 1, column 1", "<0.1"},
        {"a,b\n<0.1,<0.1\n", "line 2, column 1", "<0.1"},
        {"a,b\n<0.1,1\n<0.2,2\n", "line 2, column 1", "<0.1"},
        {"a,b\n5 mg,1\n6 mg,2\n", "line 2, column 1", "5 mg"},
        {"name,x\nAnn,NA\nBo,1\n", "line 2, column 2", "missing"},
        {"name,x\nAnn,\nBo,1\n", "line 2, column 2", "missing"},
        {"name,x\nAnn,<0.1\nBo,1\n", "line 2, column 2", "<0.1"},
        {"name,x\nAnn,1,5\nBo,2,5\n", "line 2, column 3", "the header has 2"},
        {"x,kind\n1,cat\n2,Cat.\n", "line 3, column 2", "is nearly \"cat\""},
        {"name,x\nAnn,1\nBo,2\nTotal,3\n", "line 4, column 1", "row of totals"},
        {"id,x\n9007199254740993,1\n", "line 2, column 1", "more digits than f64"},
        {"country,2023,2024\nChad,5,7\n", "line 1", "a header or data"},
        {"0,1,2\n0.5,0.25,1\n", "line 1", "a header or data"},
    };
    for (size_t i = 0; i < BXI_COUNT(cases); i++)
        assert_refused(read_csv(cases[i][0], NULL), BX_ERROR_FORMAT, "table.csv", cases[i][1], cases[i][2]);
    assert_refused(read_csv("\n\n", NULL), BX_ERROR_FORMAT, "no numbers");
    assert_refused(bx_read_csv(FIXTURE("weights/views.pt"), NULL, NULL), BX_ERROR_FORMAT, "not UTF-8 text");
    assert_refused(read_csv("1", BX_OPTS(csv, .delimiter = '"')), BX_ERROR_ARGUMENT, "delimiter");
}

TEST(large_integers_that_fit_and_numbered_columns) {
    assert_holds(read_csv("-9007199254740992,9007199254740994,1.2345e30\n", NULL), BX_F64, BX_SHAPE(1, 3),
                 -0x1p53, 0x1p53 + 2, 1.2345e30);
    assert_holds(read_csv(",0,1\n0,5,6\n1,7,8\n", NULL), BX_F64, BX_SHAPE(2, 2), 5, 6, 7, 8);
    assert_holds(read_csv("0,1,2\n3,4,5\n", NULL), BX_F64, BX_SHAPE(2, 3), 0, 1, 2, 3, 4, 5);
    assert_holds(read_csv("age,<5,>5\n1,2,3\n", NULL), BX_F64, BX_SHAPE(1, 3), 1, 2, 3);
    assert_holds(read_csv("By,Ann\na,b\n1,2\n", BX_OPTS(csv, .skip_lines = 1)), BX_F64, BX_SHAPE(1, 2), 1, 2);
}

TEST(text_is_read_as_classes) {
    static const char *const forms[] = {
        "length,species\n5.1,virginica\n4.9,Iris setosa\n6,virginica\n",
        "5.1,virginica\n4.9,Iris setosa\n6,virginica\n",
        "Flowers;\n\nlength;species\n5,1;virginica\n4,9; Iris setosa\n6;\"virginica\"\n",
        ",length,species\n0,5.1,virginica\n1,4.9,Iris setosa\n2,6,virginica\n",
        "length species\n5.1 virginica\n4.9 \"Iris setosa\"\n6 virginica\n",
    };
    for (size_t i = 0; i < BXI_COUNT(forms); i++) {
        bx_table *table = bx_read_table(put_text("iris.csv", forms[i]), NULL);
        if (!table) test_fail("%s: %s", forms[i], bx_last_error());
        assert_holds(bx_table_values(table), BX_F64, BX_SHAPE(3, 2), 5.1, 1, 4.9, 0, 6, 1);
        assert_null(bx_table_classes(table, 0));
        assert_int_equal(bx_strings_count(bx_table_classes(table, 1)), 2);
        assert_string_equal(bx_strings_at(bx_table_classes(table, 1), 0), "Iris setosa");
        bx_table_free(table);
    }
    assert_holds(read_csv("Survey,\nname,x\n#2,NA\n,2\nAnn,1\n", BX_OPTS(csv, .allow_missing = true)), BX_F64,
                 BX_SHAPE(3, 2), 0, NAN, NAN, 2, 1, 1);
    assert_holds(read_csv("1,caf\u00e9\n2,cafe\u0301\n3,A\n4,a\n", NULL), BX_F64, BX_SHAPE(4, 2), 1, 2, 2, 2,
                 3, 0, 4, 1);
    const bx_csv_opts *ids =
        BX_OPTS(csv, .text_columns = (const char *[]){"id", "3"}, .text_column_count = 2);
    assert_holds(read_csv("id,x,code\n9007199254740993,1,A7\n9007199254740992,2,12\n", ids), BX_F64,
                 BX_SHAPE(2, 3), 1, 1, 1, 0, 2, 0);
    assert_refused(read_csv("x,y,z\n1,2,3\n", ids), BX_ERROR_ARGUMENT, "no column \"id\"");
    const char *only_text = "file;label\nb.png;cat\na.png;dog\n";
    assert_refused(read_csv(only_text, NULL), BX_ERROR_FORMAT, "whether there is a header");
    assert_holds(read_csv(only_text, BX_OPTS(csv, .header = BX_CSV_HEADER_PRESENT)), BX_F64, BX_SHAPE(2, 2),
                 1, 0, 0, 1);
}

static void assert_round_trip(bx_device device, const bx_csv_opts *opts) {
    const double values[] = {0.1, -1.234, 1.0 / 3, DBL_MAX, DBL_TRUE_MIN, NAN};
    const char *path = test_temporary_path("x.csv"), *const names[] = {"=sum", "a,\"b\"", "größe"};
    bx_tensor *x = bx_from_host(values, BX_SHAPE(2, 3), BX_OPTS(tensor, .dtype = BX_F64, .device = device));
    assert_ok(bx_write_csv(path, x, names, opts));
    assert_memory_equal(file_contents(path, NULL), "'=sum", 5);
    bx_strings *again = NULL;
    check_holds(__FILE__, __LINE__, bx_read_csv(path, &again, NULL), BX_F64, BX_SHAPE(2, 3), values, 6);
    for (size_t i = 0; i < 3; i++) assert_string_equal(bx_strings_at(again, i), names[i]);
    bx_strings_free(again);
}

DEVICE_TEST(numbers_and_names_survive_a_round_trip) {
    assert_round_trip(device, NULL);
    assert_round_trip(device, BX_OPTS(csv, .decimal_mark = ','));
    assert_round_trip(device, BX_OPTS(csv, .delimiter = '\t'));
    const char *path = test_temporary_path("x.csv");
    assert_ok(bx_write_csv(path, bx_full(BX_SHAPE(2), 0.1, BX_OPTS(tensor, .device = device)), NULL, NULL));
    assert_string_equal(file_contents(path, NULL), "0.1\n0.1\n");
    assert_error(bx_write_csv(path, bx_ones(BX_SHAPE(1, 1, 1), NULL), NULL, NULL), BX_ERROR_SHAPE,
                 "[1, 1, 1]");
}

/* Few machines have such a locale installed, but all have the program that makes one. */
static void use_decimal_commas(void) {
    const char *characters =
        put_text("map", "<escape_char> /\nCHARMAP\n<U0000>..<U007F> /x00\nEND CHARMAP\n");
    const char *rules = put_text(
        "rules", "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\ngrouping 3\nEND LC_NUMERIC\n");
    const char *command[] = {
        "localedef", "-c", "--quiet", "-f", characters, "-i", rules, test_temporary_path("comma"), NULL};
    pid_t child = 0;
    if (posix_spawnp(&child, command[0], NULL, NULL, (char **)command, environ) != 0)
        test_skip("no localedef");
    require(waitpid(child, NULL, 0) == child);
    test_set_environment("LOCPATH", test_temporary_path("."));
    require(setlocale(LC_NUMERIC, "comma") && *localeconv()->decimal_point == ',');
}

TEST(a_decimal_comma_locale_changes_nothing) {
    use_decimal_commas();
    assert_holds(read_csv("1.5,2.25\n", NULL), BX_F64, BX_SHAPE(1, 2), 1.5, 2.25);
    assert_round_trip(device, NULL);
    const char *path = test_temporary_path("config.json");
    bx_config *config = bx_config_new("resnet18", 2);
    assert_ok(bx_write_config(path, config, NULL));
    bx_config_free(config);
    assert_non_null(strstr(file_contents(path, NULL), "0.875"));
    bx_dict *checkpoint = bx_read_weights(FIXTURE("weights/checkpoint.pt"), NULL);
    assert_string_equal(bx_dict_metadata(checkpoint, "loss"), "0.1");
    bx_dict_free(checkpoint);
    (void)setlocale(LC_NUMERIC, "C");
}

TEST(a_failed_formula_in_the_first_row_is_neither_a_comment_nor_a_header) {
    assert_refused(read_csv("a,b\n#DIV/0!,2\n3,4\n", NULL), BX_ERROR_FORMAT, "line 2, column 1", "#DIV/0!");
    assert_refused(read_csv("a\n#NAME?\n3\n", NULL), BX_ERROR_FORMAT, "line 2, column 1", "#NAME?");
    assert_refused(read_csv("#REF!,#VALUE!\n3,4\n", NULL), BX_ERROR_FORMAT, "line 1, column 1", "#REF!");
    assert_holds(read_csv("#NOTE: 1,2\n3,4\n", NULL), BX_F64, BX_SHAPE(1, 2), 3, 4);
}
